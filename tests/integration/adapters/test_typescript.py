"""TypeScript programs: AG-UI's official client, and one generated from the OpenAPI document."""

import asyncio
import json

import pytest

from tests.support.access import items, key
from tests.support.node import node_env, node_modules
from tests.support.scripts import ANSWER, NEEDS_AN_ANSWER, NEEDS_APPROVAL, errands
from tests.support.stack import TOKEN

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

PACKAGES = (
    "@ag-ui/client@1.0.5",
    "openapi-fetch@0.17.0",
    "openapi-typescript@7.13.0",
    "typescript@5.9.3",
)
FRONT_END = """
import { HttpAgent } from "@ag-ui/client";

const [url, token, otherToken, ...texts] = process.argv.slice(2);
const agentFor = (key) =>
  new HttpAgent({ url: `${url}/ag-ui`, headers: { Authorization: `Bearer ${key}` } });
const seen = [];
for (const content of texts) {
  const agent = agentFor(token);
  agent.addMessage({ id: "m", role: "user", content });
  await agent.runAgent({ forwardedProps: { project: "app" } });
  const [interrupt] = agent.pendingInterrupts;
  let refusal;
  if (interrupt) {
    const payload = interrupt.reason === "confirmation" ? { approved: true } : { answer: "Red" };
    const resume = [{ interruptId: interrupt.id, status: "resolved", payload }];
    refusal = await agentFor(otherToken).runAgent({ resume }).catch((error) => error.status);
    await agent.runAgent({ resume });
  }
  const last = (role) => agent.messages.findLast((each) => each.role === role).content;
  seen.push({ asked: interrupt?.message, refusal, answer: last("assistant") });
}
console.log(JSON.stringify(seen));
"""
FOLLOWER = """
import createClient from "openapi-fetch";
import type { components, paths } from "./shunter.js";

declare const process: { argv: string[] };
const [baseUrl, token] = process.argv.slice(2);
const shunter = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${token}` } });

const submitted = await shunter.POST("/v1/tasks", { body: { text: "What does a mutex do?" } });
const params = { path: { id: submitted.data!.id } };
const stream = await shunter.GET("/v1/tasks/{id}/events", { params, parseAs: "text" });
for (const line of stream.data!.split("\\n").filter((each) => each.startsWith("data: "))) {
  const event: components["schemas"]["Event"] = JSON.parse(line.slice(6));
  if (event.type === "task.completed") {
    const answer: string = event.data.answer;
    console.log(answer);
  } else if (event.type === "task.submitted") {
    // @ts-expect-error: each event has its own fields.
    event.data.answer;
  }
}
"""


@pytest.fixture
async def node(tmp_path):
    (tmp_path / "node_modules").symlink_to(await asyncio.to_thread(node_modules, *PACKAGES))
    (tmp_path / "package.json").write_text('{"type": "module"}')

    async def node(*arguments):
        pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            "node", *map(str, arguments), env=node_env(tmp_path), cwd=tmp_path, **pipes
        )
        out, err = await process.communicate()
        assert process.returncode == 0, (out + err).decode()
        return out.decode()

    return node


async def test_ag_uis_client_runs_a_task_and_answers_its_interrupts(stack, node, tmp_path):
    await stack.run(errands())
    (tmp_path / "front.js").write_text(FRONT_END)
    tokens = TOKEN, (await key(stack.http, "rival")).token
    texts = "What does a mutex do?", NEEDS_APPROVAL, NEEDS_AN_ANSWER

    plain, approved, answered = json.loads(
        await node("front.js", stack.http.base_url, *tokens, *texts)
    )

    assert plain == {"answer": ANSWER}
    assert (approved["refusal"], approved["answer"][:5]) == (404, "Done.")
    assert len(await items(stack.http, "/v1/schedules")) == 1
    assert (answered["asked"], "Red" in answered["answer"]) == ("Which colour?", True)


async def test_a_generated_client_compiles_and_follows_a_task_with_types(stack, node, tmp_path):
    await stack.run(errands())
    (tmp_path / "openapi.json").write_bytes((await stack.http.get("/openapi.json")).content)
    (tmp_path / "follow.ts").write_text(FOLLOWER)

    await node("node_modules/.bin/openapi-typescript", "openapi.json", "-o", "shunter.d.ts")
    strict = ["--strict", "--module", "nodenext", "--target", "es2022"]
    await node("node_modules/.bin/tsc", *strict, "follow.ts")

    assert await node("follow.js", stack.http.base_url, TOKEN) == f"{ANSWER}\n"
