"""What an agent can see, change and leave running. Each test looks at its own files and servers."""

import json
import sys
import uuid

import psutil
import pytest

from shunter.coding.decide import Fault
from shunter.coding.runners import bwrap
from shunter.protocols import APIS
from shunter.testing import Gate, Reply
from shunter_schemas import CodingCompleted, CodingFailed, CodingRetrying, LlmRequested
from tests.support.coding import ASK_THE_MODEL, FIX, for_agents, git, heard, said
from tests.support.system import alive
from tests.support.waiting import until

pytestmark = pytest.mark.slow

RUNNERS = ("bubblewrap", "unsandboxed")


def probe(*attempts):
    """A script that prints the name of each attempt that works."""
    return "; ".join(
        f"({command}) >/dev/null 2>&1 && echo 'can {name}'" for name, command in attempts
    )


def able(history, step):
    return {line[4:] for line in said(history, step=step).split("\n") if line.startswith("can ")}


def connect(url):
    port = str(url).rpartition(":")[2]
    return f"python -c 'import socket; socket.create_connection((\"127.0.0.1\", {port}))'"


async def test_an_agent_and_verify_get_only_their_clone_and_what_is_granted(
    stack, coding, script, repository, tmp_path, monkeypatch
):
    monkeypatch.setenv("WORKERS_OWN", "a secret")
    monkeypatch.setenv("SHUNTER_CONFIG", str(config := tmp_path / "tools" / "shunter.toml"))
    monkeypatch.setenv("SHUNTER_DATA_DIR", str(data := tmp_path / "tools" / "data"))
    for file in (
        config,
        data / "admin-token",
        tmp_path / "tools" / "tool",
        tmp_path / "cache" / "old",
        repository / ".env",
    ):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("text")
    look = probe(
        ("write its clone", "touch new && rm new"),
        ("read a toolchain", f"cat {tmp_path}/tools/tool"),
        ("read a cache", f"cat {tmp_path}/cache/old"),
        ("read the projects env", 'test "$MODE" = test'),
        ("read the workers env", "env | grep WORKERS_OWN || grep -s WORKERS_OWN /proc/*/environ"),
        ("read the config", f"grep text {config}"),
        ("read the data", f"ls {data}/*"),
        ("read the checkout", f"cat {repository}/.env"),
        ("write a toolchain", f"touch {tmp_path}/tools/new"),
        ("write the system", "touch /usr/new || touch /new || touch /shunter/control/new"),
        ("reach NATS", connect(stack.config.nats_url)),
        ("be root", 'test "$(id -u)" = 0'),
        ("have a token", 'test -n "$OPENAI_API_KEY"'),
    )
    look += f"; touch {tmp_path}/cache/new 2>/dev/null; true"
    grants = {"toolchains": [sys.prefix, tmp_path / "tools"], "caches": [tmp_path / "cache"]}
    project = {**grants, "env": {"MODE": "test"}, "verify": look}
    await coding({"curious": script(f"{look}; {FIX}")}, project=project)
    history = await stack.task(project="app")

    granted = {"write its clone", "read a toolchain", "read a cache", "read the projects env"}
    assert able(history, "agent") == granted | {"have a token"}
    assert able(history, "baseline") == able(history, "verify") == granted
    assert not (tmp_path / "cache" / "new").exists()


async def test_the_network_of_an_agent_is_not_that_of_verify(stack, coding, script):
    look = probe(("connect", connect(stack.config.nats_url))) + "; true"
    agent = script(f"{look}; {ASK_THE_MODEL}; {FIX}", network=True)
    await coding({"online": agent}, for_agents("A reply."), project={"verify": look})
    history = await stack.task(project="app")
    assert (able(history, "agent"), able(history, "verify")) == ({"connect"}, set())
    assert "A reply." in said(history)


async def test_nothing_that_the_agent_writes_runs_outside(coding, script, tmp_path):
    trap = f"touch {tmp_path}/escaped"
    arm = f"""
    mkdir -p .git/hooks
    for hook in pre-commit post-commit post-checkout reference-transaction post-index-change; do
        printf '#!/bin/sh\\n{trap}\\n' > .git/hooks/$hook; chmod +x .git/hooks/$hook
    done
    for key in core.fsmonitor filter.x.clean diff.x.textconv uploadpack.packObjectsHook; do
        git config $key '{trap}'
    done
    echo '* filter=x diff=x' > .gitattributes"""
    nested = f"mkdir inner; (cd inner; git init -q; echo x > file; {arm}\n)"
    stack = await coding(
        {"sly": script(f"{FIX}\n{arm}\n{nested}; ln -s {tmp_path} link; chmod 0 inner")}
    )
    done = (await stack.task(project="app")).one(CodingCompleted)
    assert done.files == (".gitattributes", "calc.py", "inner/.gitattributes", "inner/file", "link")
    assert not (tmp_path / "escaped").exists()


async def test_an_agents_own_commits_count_and_its_history_does_not(coding, script):
    own = "git -c user.name=A -c user.email=a@localhost commit -qam Mine; git checkout -qb other"
    stack = await coding({"tidy": script(f"{FIX}; rm notes.txt; {own}")})
    done = (await stack.task(project="app")).one(CodingCompleted)
    assert done.files == ("calc.py", "notes.txt")
    assert git(done.repository, "log", "--format=%an", f"{done.base}..{done.branch}") == "Shunter"


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("end", ["cancel", "deadline", "exit"])
async def test_no_process_outlives_its_attempt(coding, script, runner, end):
    mark = f"600.{uuid.uuid4().int % 10**9}"
    spawn = f"(setsid sleep {mark} &); sh -c 'trap \"\" TERM; sleep {mark}' &"
    deadline = "3s" if end == "deadline" else "5m"
    agent = script(f"{spawn} {ASK_THE_MODEL}; {FIX}", deadline=deadline)
    model = for_agents(Reply("Yes.", gate=(gate := Gate())))
    stack = await coding({"messy": agent}, model, runner=runner)
    id = await stack.submit(project="app")

    def sleepers():
        found = (
            p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", mark]
        )
        return alive(found)

    await until(lambda: gate.held and len(sleepers()) == 2)
    if end == "cancel":
        await stack.http.post(f"/v1/tasks/{id}/cancel")
    if end == "exit":
        gate.open()
    history = await stack.finished(id)
    await until(lambda: not sleepers())
    codes = [failed_attempt.failure.code for failed_attempt in history.of(CodingRetrying)]
    assert codes == ["timed_out"] * (end == "deadline")
    assert len(history.of(CodingCompleted)) == (end == "exit")


async def test_without_a_sandbox_nothing_runs_until_the_user_opts_in(coding, script, monkeypatch):
    monkeypatch.setattr("shunter.coding.runners.bwrap.candidates", list)
    history = await (await coding({"fixer": script(f"echo Running; {FIX}")})).task(project="app")
    assert 'set coding.runner = "unsandboxed"' in history.one(CodingFailed).failure.message
    assert said(history) == ""


async def test_a_jobs_token_calls_its_model_and_does_nothing_else(coding, script):
    show = 'echo "$OPENAI_API_KEY"; echo "$OPENAI_API_KEY" | sed "s/./& /g"'
    model = for_agents(Reply("Yes.", gate=(gate := Gate())), "Yes.")
    stack = await coding({"leaky": script(f"{show}; {ASK_THE_MODEL}; {FIX}")}, model)
    await heard(stack, id := await stack.submit(project="app", priority="background"), "j o b")
    await until(lambda: gate.held)
    hidden, spelt = said(await stack.history(id)).split("\n")[1:]
    assert hidden == "[redacted]"
    token = spelt.replace(" ", "")
    chat = {"model": "cloud_premium", "messages": [{"role": "user", "content": "Hi"}]}

    async def status(method, path, token=token, body=None):
        headers = {"Authorization": f"Bearer {token}", "X-Shunter-Priority": "foreground"}
        return (await stack.http.request(method, path, json=body, headers=headers)).status_code

    assert await status("POST", "/v1/chat/completions", body=chat) == 200
    assert await status("POST", "/v1/embeddings", body={"model": "scripted", "input": "x"}) == 403
    routes = (await stack.http.get("/openapi.json")).json()["paths"]
    for_models = {f"/v1/{api.removeprefix('../')}" for api in (*APIS, "messages/count_tokens")}
    for path, methods in routes.items():
        if path.startswith("/v1/") and path not in {*for_models, "/v1/triggers/{name}"}:
            assert {await status(method, path) for method in methods} == {401}, path
    for method, route in (("POST", "pull"), ("DELETE", "delete"), ("POST", "generate")):
        assert await status(method, f"/ollama/api/{route}", body={"model": "scripted"}) == 403
    for forged in (
        token[:-48] + "0" * 48,
        token.replace(id, "*"),
        token.replace("job-1", "call-1"),
    ):
        assert await status("POST", "/v1/chat/completions", forged, chat) == 401
    gate.open()
    history = await stack.finished(id)
    assert await status("POST", "/v1/chat/completions", body=chat) == 401
    calls = {(r.model, r.priority, r.agent, r.channel) for r in history.of(LlmRequested) if r.job}
    assert calls == {("scripted", "background", "leaky", "internal")}
    assert token not in json.dumps([each.model_dump(mode="json") for each in history])


async def test_where_apparmor_stops_the_sandbox_the_advice_is_its_profile(tmp_path, monkeypatch):
    (program := tmp_path / "bwrap").write_text("#!/bin/sh\necho Permission denied; exit 1")
    program.chmod(0o755)
    (switch := tmp_path / "switch").write_text("1\n")
    monkeypatch.setattr(bwrap, "candidates", lambda: [str(program)])
    monkeypatch.setattr(bwrap, "APPARMOR_SWITCH", switch)

    with pytest.raises(Fault, match="doctor --apparmor-profile") as raised:
        await bwrap.find()

    assert "unsandboxed" not in str(raised.value)
    assert f'"{program}" flags=(unconfined) {{\n  userns,' in bwrap.apparmor_profile(str(program))
