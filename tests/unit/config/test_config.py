import pytest

from shunter.base.errors import SetupError
from shunter.config.loading import load_config
from shunter.config.models import seconds_of
from shunter.config.secrets import Secrets
from shunter.llm.catalog import models

GOOD = """\
[gpus.main]
vram_gb = 24

[models.qwen]
id = "ollama_chat/qwen3-coder:30b"
gpu = "main"
context = 32768

[tiers]
local_standard = "qwen"

[projects.app]
path = "app"

[settings]
max_goals = 3
monthly_budget_usd = 50
"""
HTTP_TOOL = '[http_tools.t]\ndescription = "x"\nurl = '


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(content, defaults=None):
        path = tmp_path / "shunter.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        monkeypatch.setenv("SHUNTER_CONFIG", str(path))
        return load_config(defaults)

    return load


def test_no_file_is_needed():
    assert load_config().settings.max_goals == 5


def test_a_file_that_was_named_must_exist(monkeypatch):
    monkeypatch.setenv("SHUNTER_CONFIG", "/nowhere/shunter.toml")
    with pytest.raises(SetupError, match=r"/nowhere/shunter.toml: No such file"):
        load_config()


def test_a_file_saved_on_windows_gives_the_same_config(load):
    saved = b"\xef\xbb\xbf" + GOOD.replace("\n", "\r\n").encode()
    assert load(saved).model_dump() == load(GOOD).model_dump()


def test_a_relative_path_is_relative_to_the_file(load, tmp_path):
    assert load(GOOD).projects["app"].path == tmp_path / "app"


def test_the_environment_outranks_the_file_and_the_file_the_defaults(load, monkeypatch):
    monkeypatch.setenv("SHUNTER_MODELS__QWEN__CONTEXT", "8192")
    monkeypatch.setenv("SHUNTER_NATS_URL", "nats://from-environment")
    config = load('redis_url = "redis://from-file"\n' + GOOD, {"redis_url": "redis://x", "port": 9})
    assert (config.nats_url, config.redis_url) == ("nats://from-environment", "redis://from-file")
    assert (config.models["qwen"].context, config.models["qwen"].gpu, config.port) == (
        8192,
        "main",
        9,
    )


def test_an_agents_name_gives_its_kind_and_its_paths_are_relative_to_the_file(load, tmp_path):
    toml = '[coding.agents.claude_code]\ncommand = "bin/claude"\ntoolchains = ["tools"]'
    agent = load(toml).coding.agents["claude_code"]
    assert (agent.kind, agent.command) == ("claude-code", str(tmp_path / "bin" / "claude"))
    assert agent.toolchains == (tmp_path / "tools",)


def test_of_a_tools_variables_only_secrets_are_redacted(load, monkeypatch):
    monkeypatch.setenv("A", "a-long-and-secret-value"), monkeypatch.setenv("B", "/home/of/somebody")
    config = load('[mcp.m]\ncommand = "m"\nenv = { API_TOKEN = "${A}", ROOT = "${B}/src" }')
    assert config.mcp["m"].credentials("default").env["ROOT"] == "/home/of/somebody/src"
    redacted = Secrets.of(config).redact("a-long-and-secret-value /home/of/somebody")
    assert redacted == "[redacted] /home/of/somebody"


def test_both_of_litellms_prefixes_for_ollama_mean_its_chat_api(load):
    assert load(GOOD.replace("ollama_chat/", "ollama/")).models == load(GOOD).models


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('nats_ulr = "x"', 'nats_ulr: unknown key. Did you mean "nats_url"?'),
        ('[projects.app]\npath = ""', "projects.app.path: it is empty"),
        ("[projects.app]", "projects.app: set either path or url"),
        ('[projects.app]\nurl = "https://me:secret@h/r"', "take the credential out of the url"),
        (
            "[coding.agents.aidr]",
            'agents.aidr is no agent that Shunter knows. Did you mean "aider"',
        ),
        ('[coding.agents.aider]\nmodle = "x"', 'aider.modle: unknown key. Did you mean "model"'),
        (f'{GOOD}[coding.agents.aider]\nmodel = "qwn"', 'aider.model: there is no model "qwn"'),
        ('[coding.agents.mine]\nkind = "acp"', "an ACP agent needs a command"),
        ('_env_file = "x"', "_env_file: unknown key"),
        (
            GOOD.replace("context", "contxt"),
            'models.qwen.contxt: unknown key. Did you mean "context"',
        ),
        (
            GOOD.replace("max_goals", "max_goal"),
            'settings.max_goal: unknown key. Did you mean "max_',
        ),
        (GOOD.replace("32768", '"big"'), "models.qwen.context: it must be a whole number"),
        (GOOD.replace("goals = 3", "goals = 0"), "settings.max_goals: it must be more than 0"),
        (GOOD.replace('= "qwen"', '= "qwn"'), 'local_standard: there is no model "qwn". Did you'),
        (GOOD.replace("gpus.main", "gpus.big"), "Add [gpus.main]"),
        (GOOD.replace("projects.app", 'projects."my.app"'), "'my.app' is not a valid id"),
        ("[models.m]\ncontext = 1", "models.m.id: this key is required"),
        ('postgres_url = "mysql://u:secret@h"', "postgres_url: it must start with postgresql://"),
        (
            '[models.m]\nid = "x/y"\napi_key_env = "sk-secret-1"',
            "the name of an environment variable",
        ),
        ("[mcp.git]\nargs = []", "mcp.git: set either command or url"),
        ('[mcp.git]\ncommand = "g"\nheaders.a = "secret"', "env goes with a command"),
        ('[mcp.git]\ncommand = "g"\nprojects = ["ap"]', 'there is no project "ap"'),
        ('[mcp.git]\ncommand = "g"\nfill.a = "{projet}"', 'Did you mean "project"'),
        (
            '[mcp.git]\ncommand = "g"\ntools.t.rsk = "safe"',
            'tools.t.rsk: unknown key. Did you mean "risk"',
        ),
        (f'{HTTP_TOOL}"https://{{host}}/a"', "host is fixed"),
        (f'{HTTP_TOOL}"https://h{{more}}"', "host is fixed"),
        (f'{HTTP_TOOL}"https://h/{{id}}"', "{id} is not among parameters.properties"),
        (f'{HTTP_TOOL}"https://h/"\nparameters.type = "thing"', "parameters is no JSON schema"),
        ('[webhook]\nurl = "https://h/"\nsecret_env = "S"\nulr = ""', 'Did you mean "url"'),
        (
            '[settings]\nrequire_approval = ["deleet"]',
            "settings.require_approval.0: it must be",
        ),
        ("a = ", "is not valid TOML"),
        (GOOD.encode("utf-16"), "is not UTF-8 text"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(load, tmp_path, content, words):
    with pytest.raises(SetupError) as raised:
        load(content)
    assert str(raised.value).startswith(str(tmp_path / "shunter.toml"))
    assert words in str(raised.value)
    assert "secret" not in str(raised.value)


def test_a_mistake_in_the_environment_names_the_variable(monkeypatch):
    monkeypatch.setenv("SHUNTER_SETTINGS__MAX_GOALS", "many")
    with pytest.raises(SetupError, match=r"^SHUNTER_SETTINGS__MAX_GOALS: it must be"):
        load_config()


OLLAMA = '[models.m]\nid = "ollama_chat/{}"\n'


@pytest.mark.parametrize(("written", "sent"), [('"-1"', -1), ("300", 300), ('"1h30m"', "1h30m")])
def test_keep_alive_is_what_ollama_takes(load, written, sent):
    assert load(f"{OLLAMA.format('a')}keep_alive = {written}").models["m"].keep_alive == sent


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (OLLAMA.format("a") + 'keep_alive = "2d"', "keep_alive.*30m"),
        (OLLAMA.format("a:120b-cloud") + 'gpu = "cpu"', "remove its gpu"),
        (OLLAMA.format("a:cloud") + '[tiers]\nlocal_large = "m"', "Give it a cloud tier"),
    ],
)
def test_what_ollama_would_refuse_or_send_away_stops_the_start(load, content, words):
    with pytest.raises(SetupError, match=words):
        load(content)


@pytest.mark.parametrize(("name", "local"), [("gpt-oss:120b-cloud", False), ("word-cloud", True)])
def test_a_model_in_ollamas_cloud_is_neither_local_nor_free(load, name, local):
    model = models.load(load(OLLAMA.format(name)), "m")
    assert (model.local, model.price is not None) == (local, local)


def test_a_tilde_in_an_mcp_servers_arguments_is_the_home(load, monkeypatch):
    monkeypatch.setenv("HOME", "/home/bee")
    config = load('[mcp.files]\ncommand = "files"\nargs = ["~/notes", "HEAD~1"]')
    assert config.mcp["files"].args == ("/home/bee/notes", "HEAD~1")


PROGRAM = "[gpus.main]\nvram_gb = 24\n[programs.comfy]\nport = 8188\nvram_gb = 16\n"
COMFY = f'{PROGRAM}kind = "comfyui"\nurl = "http://127.0.0.1:8189/"\n'


def test_a_program_takes_the_only_gpu_and_its_own_keys_over_its_kinds(load):
    program = load(f'{COMFY}needs_gpu = ["POST /jobs/*"]').programs["comfy"]
    assert (program.gpu, program.url, program.free.route) == (
        "main",
        "http://127.0.0.1:8189",
        "POST /free",
    )
    assert (program.is_work("POST", "/jobs/1"), program.is_work("POST", "/prompt")) == (True, False)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (PROGRAM, "either its url"),
        (f'{PROGRAM}url = "http://box"', "get its memory back"),
        (f'{PROGRAM}command = "serve"', "must have {port}"),
        (COMFY.replace("8189", "8188"), "itself has this port"),
        (f'{COMFY}needs_gpu = ["/prompt"]', "a method and a path"),
        (f'{COMFY}gpu = "mian"', 'no GPU "mian"'),
        (f"{COMFY}[listeners.ollama]\nport = 8188", 'listener "ollama" has this port'),
        (f'{COMFY}[models.comfy]\nid = "openai/x"', "has this name"),
        ('[models.m]\nid = "openai/x"\npreload = true', "a model that the queue loads"),
    ],
)
def test_a_wrong_table_of_a_program_is_refused(load, content, words):
    with pytest.raises(SetupError, match=words):
        load(content)


@pytest.mark.parametrize(
    ("written", "seconds"),
    [(0, 0), ("0s", 0), (1.5, 1.5), ("1h30m", 5400), ("200ms", 0.2), ("-1m", -60), ("2d", None)],
)
def test_keep_alive_is_read_as_ollama_reads_it(written, seconds):
    assert seconds_of(written) == seconds
