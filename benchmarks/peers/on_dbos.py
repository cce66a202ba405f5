"""DBOS: a workflow for the task, a child workflow for each goal, and a step for each call."""

import json
from typing import Any

import uvloop
from dbos import DBOS
from openai import AsyncOpenAI

from . import task
from .task import Json, prompt, shaped

CLIENT = task.MODEL_URL and AsyncOpenAI(base_url=task.MODEL_URL, api_key="none")


@DBOS.step()
async def model(messages: list[Json], **options: Any) -> Json:
    if not CLIENT:
        return task.instant(messages, options)
    reply: Json = {"role": "assistant", "content": ""}
    asked = {"model": "scripted", "messages": messages, "stream": True, **options}
    async for chunk in await CLIENT.chat.completions.create(**asked):
        delta = chunk.choices[0].delta
        reply["content"] += delta.content or ""
        if delta.tool_calls:
            reply["tool_calls"] = [use.model_dump() for use in delta.tool_calls]
    return reply


@DBOS.step()
async def tool(use: Json) -> Json:
    return task.list_files(use)


@DBOS.workflow()
async def reach(goal: Json, known: Json) -> Any:
    messages = prompt(goal, known)
    messages.append(await model(messages, **shaped("plan")))
    while (reply := await model(messages, tools=task.TOOLS)).get("tool_calls"):
        messages += [reply, await tool(reply["tool_calls"][0])]
    return reply["content"]


@DBOS.workflow()
async def whole(text: str) -> Any:
    triage = await model(prompt(), **shaped("triage"))
    goals = json.loads((await model(prompt(triage), **shaped("decompose")))["content"])["goals"]
    done: Json = {}
    while ready := [g for g in goals if g["id"] not in done and done.keys() >= {*g["depends_on"]}]:
        started = {g["id"]: await DBOS.start_workflow_async(reach, g, dict(done)) for g in ready}
        done |= {id: await handle.get_result() for id, handle in started.items()}
    return (await model(prompt(done)))["content"]


async def main() -> None:
    DBOS(config={"name": "peer", "system_database_url": task.POSTGRES_URL, "log_level": "ERROR"})
    DBOS.launch()
    await task.serve(lambda _: whole(task.TEXT))
    DBOS.destroy()


uvloop.run(main())
