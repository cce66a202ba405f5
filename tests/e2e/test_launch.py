"""`shunter launch`, with the real tools."""

import asyncio

import pytest

from tests.support import coding_tools
from tests.support.stack import TOKEN

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ARGUMENTS = {
    "claude": ["--print", "Do I need a coat?"],
    "codex": ["exec", "--skip-git-repo-check", "Do I need a coat?"],
    "opencode": ["run", "Do I need a coat?"],
}


@pytest.fixture
async def launch(stack, ollama, system):
    async def launch(tool, *options):
        arguments = ["launch", tool, *options, "--", *ARGUMENTS[tool]]
        return await asyncio.to_thread(system.shunter, *arguments, timeout=300)

    ollama.model.when("", "Take a coat.")
    servers = {"box": {"kind": "ollama", "url": ollama.url, "gpu": "main"}}
    await stack.serve_models(gpus={"main": {"vram_gb": 24}}, servers=servers)
    (system.folder / "bin").mkdir()
    (system.folder / "home" / ".codex").mkdir()
    (system.folder / "home" / ".codex" / "config.toml").write_text(coding_tools.QUIET_CODEX)
    system.env |= coding_tools.QUIET | {"PATH": f"{system.folder / 'bin'}:/usr/bin:/bin"}
    system.env |= {"SHUNTER_URL": str(stack.http.base_url), "SHUNTER_TOKEN": TOKEN}
    return launch


@pytest.mark.parametrize("tool", ARGUMENTS)
async def test_a_tool_answers_with_its_own_key_and_context(stack, ollama, system, launch, tool):
    (system.folder / "bin" / tool).symlink_to(await asyncio.to_thread(getattr(coding_tools, tool)))
    done = await launch(tool, "--context", "65536")
    assert (done.returncode, done.stdout.strip()) == (0, "Take a coat."), done.stderr
    assert {request["options"]["num_ctx"] for request in ollama.requests} == {65536}
    assert {span["caller"] for span in (await stack.gpu())["recent"]} == {None, tool}


async def test_a_key_is_kept_until_it_is_revoked_and_a_small_context_is_named(
    stack, system, launch
):
    (system.folder / "bin" / "claude").write_text("#!/bin/sh\nenv\n")
    (system.folder / "bin" / "claude").chmod(0o755)
    first, second = await launch("claude"), await launch("claude")
    assert ("Its context is 4096" in first.stderr, first.stdout) == (True, second.stdout)
    assert "CLAUDE_CODE_MAX_CONTEXT_TOKENS=4096\n" in first.stdout
    assert TOKEN not in first.stdout
    (key,) = (await stack.http.get("/v1/keys")).json()["items"]
    assert (key["name"], key["roles"]) == ("claude", ["submit"])
    await stack.http.delete(f"/v1/keys/{key['id']}")
    assert (await launch("claude")).stdout not in ("", first.stdout)
    missing = await launch("claude", "--model", "nobody")
    assert (missing.returncode, "not found" in missing.stderr) == (1, True)
