"""Real programs on their defaults. Each waits for the GPU, and so gets pings first."""

import asyncio
import json
import os
import subprocess

import agents
import anthropic
import ollama as official
import openai
import pydantic_ai
import pytest

from shunter.local import programs
from shunter.protocols.responses_reply import ResponseWriter
from shunter.testing import call, error
from shunter_schemas import Response
from tests.support.coding_tools import QUIET_CODEX, codex
from tests.support.node import node_env, node_modules
from tests.support.stack import TOKEN
from tests.support.wires import Compatible

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
ASK = [{"role": "user", "content": "Do I need a coat?"}]


def weather(city: str) -> str:
    """The weather in a city."""
    return f"Sleet in {city}"


@pytest.fixture
async def url(stack, ollama, monkeypatch):
    stack.tune(sse_ping=0.02)
    ollama.load_seconds = 0.3
    ollama.model.when("Sleet in Brno", "Take a coat.")
    ollama.model.when(lambda prompt: "weather" in prompt.tools, call("weather", city="Brno"))
    servers = {"box": {"kind": "ollama", "url": ollama.url, "gpu": "main"}}
    listeners = {"local": {"port": 1}}
    await stack.serve_models(gpus={"main": {"vram_gb": 24}}, servers=servers, listeners=listeners)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{stack.http.base_url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", TOKEN)
    return str(stack.http.base_url)


async def run(*argv, home, **env):
    process = await asyncio.create_subprocess_exec(
        *argv, cwd=home, env={"PATH": os.defpath, "HOME": str(home), **env},
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
    )  # fmt: skip
    output, errors = await process.communicate()
    assert process.returncode == 0, errors.decode()
    return output.decode()


async def test_openais_sdk(url):
    tools = [{"type": "function", "name": "weather", "parameters": CITY}]
    async with openai.AsyncOpenAI() as client:
        async with client.responses.stream(model="a", input=ASK, tools=tools) as stream:
            first = await stream.get_final_response()
        (use,) = first.output
        output = weather(**json.loads(use.arguments))
        result = [{"type": "function_call_output", "call_id": use.call_id, "output": output}]
        async with client.responses.stream(
            model="b", input=result, previous_response_id=first.id
        ) as stream:
            text = [e.delta async for e in stream if e.type == "response.output_text.delta"]
    assert "".join(text) == "Take a coat."


async def test_anthropics_sdk(url):
    @anthropic.beta_async_tool(name="weather")
    async def tool(city: str) -> str:
        """The weather in a city."""
        return weather(city)

    async with anthropic.AsyncAnthropic(base_url=url, api_key=TOKEN) as client:
        asked = {"model": "a", "max_tokens": 99, "messages": ASK, "stream": True}
        last = await client.beta.messages.tool_runner(**asked, tools=[tool]).until_done()
    assert last.content[0].text == "Take a coat."


async def test_ollamas_sdk(url):
    async with official.AsyncClient(f"{url}/ollama", headers={"x-api-key": TOKEN}) as client:
        parts = [
            part.message async for part in await client.chat("a", ASK, tools=[weather], stream=True)
        ]
        (asked,) = (part for part in parts if part.tool_calls)
        result = {"role": "tool", "content": weather(**asked.tool_calls[0].function.arguments)}
        parts = await client.chat("b", [*ASK, asked, result], tools=[weather], stream=True)
        assert "".join([part.message.content async for part in parts]) == "Take a coat."


async def test_openai_agents(url):
    agents.set_tracing_disabled(True)
    agent = agents.Agent(name="helper", model="a", tools=[agents.function_tool(weather)])
    result = agents.Runner.run_streamed(agent, "Do I need a coat?")
    async for _ in result.stream_events():
        pass
    assert result.final_output == "Take a coat."


async def test_pydantic_ai(url):
    agent = pydantic_ai.Agent("openai:a", tools=[weather])
    async with agent, agent.run_stream("Do I need a coat?") as result:
        assert await result.get_output() == "Take a coat."


async def test_the_ollama_command(url, stack, ollama, tmp_path):
    binary = await asyncio.to_thread(programs.ollama_bin, print) / "ollama"
    listener = await stack.listener("local")

    def command(*words):
        return run(binary, *words, home=tmp_path, OLLAMA_HOST=str(listener.base_url))

    assert (await command("run", "a", "Sleet in Brno")).strip() == "Take a coat."
    assert "a:latest" in await command("ps")
    assert "small:latest" in await command("list")
    assert "qwen3moe" in await command("show", "a")
    assert "0.33.0" in await command("--version")
    await command("stop", "a")
    assert ollama.loaded == {}


async def run_codex(url, home):
    (home / ".codex").mkdir(parents=True)
    (home / "weather.txt").write_text(weather("Brno"))
    (home / ".codex" / "config.toml").write_text(
        f'model = "a"\nmodel_provider = "shunter"\n{QUIET_CODEX}'
        f'[model_providers.shunter]\nname = "Shunter"\nbase_url = "{url}/v1"\n'
        'env_key = "SHUNTER_KEY"\n'
    )
    # Its own sandbox needs rights that a test machine may lack, and the command is the script's.
    argv = ["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "Do I need a coat?"]
    return await run(await asyncio.to_thread(codex), *argv, home=home, SHUNTER_KEY=TOKEN)


async def test_codex(url, ollama, tmp_path):
    ollama.model.when(lambda prompt: prompt.tools, call("exec_command", cmd="cat weather.txt"))
    assert (await run_codex(url, tmp_path / "home")).strip() == "Take a coat."
    assert [m["role"] for m in ollama.requests[-1]["messages"][-2:]] == ["assistant", "tool"]


async def test_codex_knows_that_its_context_is_full(url, ollama, tmp_path):
    ollama.load_seconds = 0
    ollama.model.when("", error(400, "the input length exceeds the context length"))
    with pytest.raises(AssertionError, match="ran out of room in the model's context window"):
        await run_codex(url, tmp_path / "home")


NODE_SDK = """
const { default: OpenAI } = require("openai");
const stream = new OpenAI({ maxRetries: 0 }).responses.stream({ model: "m", input: "Hi" });
let pings = 0;
stream.on("event", (event) => { pings += event.type === "keepalive"; });
stream.finalResponse().then((response) => console.log(pings > 1, response.output_text));
"""
VERCELS_SDK = """
const { generateText } = require("ai");
const model = require("@ai-sdk/openai").createOpenAI()("a");
const messages = [{ role: "user", content: "Sleet in Brno" }];
generateText({ model, messages })
  .then((first) => [...messages, ...first.response.messages, ...messages])
  .then((messages) => generateText({ model, messages }))
  .then((second) => console.log(JSON.stringify(second.request.body.input[1]), second.text));
"""


async def run_node(program, stack, home):
    modules = await asyncio.to_thread(node_modules, "openai@6", "ai@6", "@ai-sdk/openai@3")
    env = {"PATH": node_env(home)["PATH"], "NODE_PATH": str(modules), "OPENAI_API_KEY": TOKEN}
    return await run(
        "node", "-e", program, home=home, OPENAI_BASE_URL=f"{stack.http.base_url}/v1", **env
    )


async def test_vercels_sdk_refers_to_earlier_items(url, stack, ollama, tmp_path):
    output = await run_node(VERCELS_SDK, stack, tmp_path)
    assert ("item_reference" in output, output.strip().endswith("Take a coat.")) == (True, True)
    assert ollama.requests[1]["messages"][1] == {"role": "assistant", "content": "Take a coat."}


@pytest.mark.parametrize("passes_through", [False, True])
async def test_both_sdks_take_pings_before_and_within_a_response(
    stack, serve, tmp_path, passes_through
):
    stack.tune(sse_ping=0.02)
    wire = await serve(Compatible, protocols=["openai", *["responses"] * passes_through])
    start, rest = wire.start_of("Take "), wire.text("a coat.")
    if passes_through:
        writer, wire.last_frame = ResponseWriter({"model": "m"}, "theirs"), ""
        start = writer.piece("Take ", "")
        rest = [*writer.piece("a coat.", ""), *writer.ending(Response(finish_reason="stop"))]
    wire.replies = [[0.5, *start, 0.3, *rest]]
    client = openai.AsyncOpenAI(base_url=f"{stack.http.base_url}/v1", api_key=TOKEN)
    async with client, client.responses.stream(model="m", input="Hi") as stream:
        response = await stream.get_final_response()
        assert (await client.responses.retrieve(response.id)).output_text == "Take a coat."
    assert response.output_text == "Take a coat."
    assert await run_node(NODE_SDK, stack, tmp_path) == "true Take a coat.\n"
