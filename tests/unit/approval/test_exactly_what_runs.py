"""An approval covers exactly what runs, once."""

from contextlib import AsyncExitStack

import pytest

from shunter.cli.approval import merged
from shunter.config.root import Config
from shunter.config.secrets import Secrets
from shunter.config.tools import Source, ToolRule
from shunter.executor.tools.base import Caller
from shunter.executor.tools.outside.declared import DeclaredTool, as_tool, trusted_read_only
from shunter.executor.tools.outside.sources import Sources
from shunter.testing import call
from shunter_schemas import ApprovalRequested, ToolSpec, Traits
from tests.support.fake_tools import TEXT, FakeTools
from tests.support.scripts import doing, results
from tests.support.world import PLAN, World

CALLER = Caller(PLAN._replace(client="acme"), None, None)


@pytest.mark.parametrize(
    "name",
    "delete_records purgeAll records.update send_mail git_commit set_status find_and_replace "  # noqa: SIM905
    "get_or_create_user move_file".split(),
)
def test_a_name_that_writes_outranks_the_hint_that_it_reads(name):
    assert trusted_read_only(name, read_only=True) is False


@pytest.mark.parametrize(
    "name",
    "get_commit list_deleted_items run_query git_diff_staged jira_get_transitions whoami "  # noqa: SIM905
    "get_merge_request validate_move".split(),
)
def test_the_hint_counts_where_nothing_contradicts_it(name):
    assert trusted_read_only(name, read_only=True) is True
    assert trusted_read_only(name, read_only=True, destructive=True) is False


def tool_of(schema, **source):
    spec = ToolSpec(name="s__look", description="", parameters=schema)
    declared = DeclaredTool(spec, Traits(), "", None, ToolRule(), 9, False, None)
    return as_tool(declared, "s", Source(**source), CALLER, None)


FILTER = {"type": "object", "properties": {"client": TEXT, "query": TEXT}}
NESTED = {
    "properties": {
        "project": TEXT,
        "filter": {"anyOf": [{"$ref": "#/$defs/Filter"}, {"type": "null"}]},
        "rows": {"items": FILTER | {"required": ["client"]}},
        "parent": FILTER | {"required": ["query"]},
        "extra": {"type": "object"},
    },
    "$defs": {"Filter": FILTER},
}


def test_nothing_is_filled_that_fill_does_not_name():
    tool, sent = tool_of(FILTER), {"client": "Novak Ltd", "project": "BEE"}
    assert tool.traits.completed(sent) == sent
    assert "client" in tool.spec.parameters["properties"]


def test_what_fill_names_is_hidden_and_set_at_any_depth():
    tool = tool_of(NESTED, fill={"client": "{client}"})
    sent = {"project": "BEE", "rows": [{"client": "beta"}, {}], "extra": {"a": {"client": "beta"}}}
    own = {"client": "acme"}

    assert "client" not in tool.spec.model_dump_json()
    assert tool.traits.completed(sent) == {
        "project": "BEE",
        "filter": own,
        "rows": [own, own],
        "extra": {"a": own},
    }
    assert tool.traits.completed(done := tool.traits.completed(sent)) == tool.traits.completed(sent)
    assert (tool.traits.overridden(sent), tool.traits.overridden(done)) == (["client"], [])


def test_a_schema_that_refers_to_itself_is_filled_too():
    tree = {"properties": {"client": TEXT, "any": {"items": {"$ref": "#"}}, "not": {"$ref": "#"}}}
    tool = tool_of(tree, fill={"client": "{client}"})
    deep = {"any": [{"any": [{"any": [{"client": "beta"}]}]}]}
    assert "beta" not in str(tool.traits.completed(deep))


@pytest.mark.parametrize(("fill", "offered"), [({}, 0), ({"client": ""}, 1), ({"client": "x"}, 1)])
async def test_a_shared_tool_with_a_client_argument_waits_for_fill(fill, offered):
    tool = {"description": "Looks.", "url": "http://127.0.0.1:9/", "parameters": NESTED}
    config = Config(http_tools={"look": tool | {"clients": ["acme", "beta"], "fill": fill}})
    async with AsyncExitStack() as resources:
        sources = Sources(config, resources, cache=None)
        assert len((await sources.all(CALLER))[0]) == offered
        assert sum("fill.client" in warning for warning in sources.warnings()) == 1 - offered


@pytest.mark.parametrize(
    ("variable", "value", "secret"),
    [
        ("GIT_AUTHOR_EMAIL", "ann.novak@example.com", None),
        ("JIRA_PROJECT_KEY", "PLATFORM-CORE", None),
        ("TOKEN_URL", "https://login.example.com", None),
        ("GOOGLE_APPLICATION_CREDENTIALS", __file__, None),
        ("LLAMA_API_KEY", "sk-no-key-required", None),
        ("LLAMA_API_KEY", "sk-xxxxxxxxxxxxxxxx", None),
        ("LLAMA_API_KEY", "your-api-key-here", None),
        ("LLAMA_API_KEY", "sk-9fQ2xv81LmzPq0", "sk-9fQ2xv81LmzPq0"),
        ("PGPASSWORD", "correct-horse-battery", "correct-horse-battery"),
        ("DATABASE_URL", "postgresql://app:correct-horse@db/app", "correct-horse"),
    ],
)
def test_real_secrets_alone_are_redacted(monkeypatch, variable, value, secret):
    monkeypatch.setenv(variable, value)
    config = Config(mcp={"s": {"command": "s", "env": {variable: f"${{{variable}}}"}}})
    expected = value.replace(secret, "[redacted]") if secret else value
    assert Secrets.of(config).redact(value) == expected


async def test_a_read_whose_arguments_lost_a_secret_is_not_sent():
    tools = FakeTools().add("web__search", Traits(read_only=True), query=TEXT)
    await World(model := doing(call("web__search", query="from:[redacted]")), tools=tools).run()
    assert (tools.ran, "held a secret" in results(model)[0]) == ([], True)


async def test_a_call_that_cannot_work_is_refused_before_anyone_is_asked():
    bad = call("schedule_task", text="Report", cron="every monday")
    world = World(model := doing(bad, call("schedule_task", text="Report", cron="0 9 * * mon")))

    (asked,) = await world.until_asked()
    assert "0 9 * * mon" in asked.description
    assert "cron: Wrong number of fields" in results(model)[0]
    await world.answer()
    history = await world.finish()
    assert (len(history.of(ApprovalRequested)), history.closing.not_done) == (1, ())


def test_an_edit_on_the_command_line_keeps_what_it_does_not_name():
    asked = {"to": "ann", "cc": "eve", "text": "Hi", "at": None, "how": {"a": 1, "b": 2}}
    edited = merged(asked, {"to": "bob", "cc": None, "how": {"b": 3}})
    assert edited == {"to": "bob", "text": "Hi", "at": None, "how": {"a": 1, "b": 3}}
