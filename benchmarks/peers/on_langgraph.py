"""LangGraph, with its PostgreSQL saver and `durability="sync"`.

Each model call and tool call is a node, so each is checkpointed. The goals are sent through one
flat graph, as subgraphs would write more. A saver has a lock, so each slot has its own.
"""

import json
import operator
import uuid
from contextlib import AsyncExitStack
from typing import Annotated, Any, TypedDict

import uvloop
from langchain_core.messages import convert_to_openai_messages
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send

from . import task
from .task import Json, prompt, shaped

CHAT = task.MODEL_URL and ChatOpenAI(
    model="scripted", base_url=task.MODEL_URL, api_key="none", streaming=True, stream_usage=True
)


class State(TypedDict):
    text: str
    triage: Json
    goals: list[Json]
    results: Annotated[Json, operator.or_]
    answer: str


class Goal(TypedDict):
    id: str
    messages: list[Json]


async def model(messages: list[Json], **options: Any) -> Json:
    if not CHAT:
        return task.instant(messages, options)
    reply: Json = convert_to_openai_messages(await CHAT.ainvoke(messages, **options))
    return reply


async def triage(state: State) -> Json:
    return {"triage": json.loads((await model(prompt(), **shaped("triage")))["content"])}


async def decompose(state: State) -> Any:
    return json.loads((await model(prompt(state["triage"]), **shaped("decompose")))["content"])


async def dispatch(state: State) -> Any:
    done = state["results"]
    ready = (g for g in state["goals"] if g["id"] not in done and done.keys() >= {*g["depends_on"]})
    sends = [Send("plan", Goal(id=goal["id"], messages=prompt(goal, done))) for goal in ready]
    return Command(goto=sends or "conclude")


async def plan(goal: Goal) -> Any:
    return _then("act", goal, await model(goal["messages"], **shaped("plan")))


async def act(goal: Goal) -> Any:
    reply = await model(goal["messages"], tools=task.TOOLS)
    if reply.get("tool_calls"):
        return _then("tool", goal, reply)
    return Command(update={"results": {goal["id"]: reply["content"]}}, goto="dispatch")


async def tool(goal: Goal) -> Any:
    return _then("act", goal, task.list_files(goal["messages"][-1]["tool_calls"][0]))


async def conclude(state: State) -> Json:
    return {"answer": (await model(prompt(state["results"])))["content"]}


def _then(node: str, goal: Goal, message: Json) -> Any:
    return Command(goto=Send(node, Goal(id=goal["id"], messages=[*goal["messages"], message])))


async def main() -> None:
    graph = StateGraph(State).add_sequence([triage, decompose, dispatch]).add_edge(START, "triage")
    for node in (plan, act, tool, conclude):
        graph.add_node(node)

    async def run_task(slot: int) -> str:
        thread = {"configurable": {"thread_id": uuid.uuid4().hex}}
        asked = {"text": task.TEXT, "results": {}}
        return str((await graphs[slot].ainvoke(asked, thread, durability="sync"))["answer"])

    async with AsyncExitStack() as connections:
        graphs = []
        for _ in range(task.AT_ONCE):
            connecting = AsyncPostgresSaver.from_conn_string(task.POSTGRES_URL)
            await (saver := await connections.enter_async_context(connecting)).setup()
            graphs.append(graph.compile(checkpointer=saver))
        await task.serve(run_task)


uvloop.run(main())
