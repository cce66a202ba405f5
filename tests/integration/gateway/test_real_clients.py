"""Real programs on their defaults. Each waits for the GPU, and so gets pings first."""

import asyncio
import json
import os
import subprocess
import sys

import agents
import anthropic
import ollama as official
import openai
import pydantic_ai
import pytest
from uv import find_uv_bin

from shunter.base.locks import locked
from shunter.base.paths import cache_dir
from shunter.local import programs
from shunter.testing import call
from tests.support.stack import TOKEN
from tests.support.system import for_downloads

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

CODEX = "openai-codex-cli-bin==0.173.0"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
ASK = [{"role": "user", "content": "Do I need a coat?"}]


def weather(city: str) -> str:
    """The weather in a city."""
    return f"Sleet in {city}"


@pytest.fixture
async def url(stack, ollama, monkeypatch):
    stack.tune(sse_ping=0.05)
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
    assert "0.24.1" in await command("--version")
    await command("stop", "a")
    assert ollama.loaded == {}


def codex():
    folder = cache_dir() / "programs" / CODEX.replace("==", "-")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.parent / "codex.lock"):
        if not (folder / ".complete").exists():
            uv = [
                find_uv_bin(),
                "--quiet",
                "--native-tls",
                "pip",
                "install",
                "--python",
                sys.executable,
            ]
            env = {"PATH": os.defpath, "UV_NO_CACHE": "1", **for_downloads()}
            subprocess.run([*uv, "--target", folder, CODEX], check=True, env=env)
            (folder / ".complete").touch()
    return next(path for path in folder.rglob("codex") if path.is_file())


async def test_codex(url, ollama, tmp_path):
    ollama.model.when(lambda prompt: prompt.tools, call("exec_command", cmd="cat weather.txt"))
    (home := tmp_path / "home" / ".codex").mkdir(parents=True)
    (home.parent / "weather.txt").write_text(weather("Brno"))
    (home / "config.toml").write_text(
        'model = "a"\nmodel_provider = "shunter"\ncheck_for_update_on_startup = false\n'
        "[analytics]\nenabled = false\n[features]\nplugins = false\napps = false\n"
        f'[model_providers.shunter]\nname = "Shunter"\nbase_url = "{url}/v1"\n'
        'env_key = "SHUNTER_KEY"\n'
    )
    # Its own sandbox needs rights that a test machine may lack, and the command is the script's.
    argv = ["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "Do I need a coat?"]
    output = await run(await asyncio.to_thread(codex), *argv, home=home.parent, SHUNTER_KEY=TOKEN)
    assert output.strip() == "Take a coat."
    assert [m["role"] for m in ollama.requests[-1]["messages"][-2:]] == ["assistant", "tool"]
