"""Runaway texts through every parser that a model, a tool or a caller can reach.

No test is timed. In quadratic time, each would outlast the suite's limit for a test.
"""

import random
import re
from contextlib import suppress

import pytest

from shunter.base.errors import suggest
from shunter.base.json_schema import own_schema_error, violations
from shunter.base.text import words_in
from shunter.coding import checks, decide, output
from shunter.config.secrets import Secrets, hide_passwords
from shunter.executor.project.editing import TextFile
from shunter.executor.project.search import Query, selector
from shunter.executor.tools.base import Result, ToolError
from shunter.executor.tools.outside.artifacts import with_artifacts
from shunter.gateway.pages import markup
from shunter.gateway.pages.cpu_limit import OutOfTime, cpu_limit
from shunter.llm.faults import Fault
from shunter.llm.replies.assembly import Assembly, with_unopened_reasoning
from shunter.llm.replies.written_calls import unfenced, written_calls
from shunter.prompting import templates
from shunter.protocols.reading import without_images
from shunter_schemas import Response, ToolSpec

SIZE = 300_000
TOOLS = [ToolSpec(name="read", description="", parameters={})]
CALLS = ["```", "`", "~~~", "<tool_call>{", "</tool_call>", "to=functions.", "<|message|>", "<|a|>"]
CALLS += ["[TOOL_CALLS]", "read(", '"name":', "> ", "["]
PARSERS = {
    "written calls": (lambda text: written_calls(TOOLS, text), CALLS),
    "reasoning": (
        lambda text: with_unopened_reasoning(Response(text=text)),
        ["\n</think>", "\n</think>\n"],
    ),
    "placeholders": (templates.placeholders, ["{{", "}"]),
    "example turns": (templates.turns, ["<!--", "user"]),
    "passwords": (hide_passwords, ["://", ":", "nats://", "?", "password"]),
    "keys": (Secrets(["a" * 20 + "bc1"]).redact, ["shk_", "0"]),
    "images": (without_images, ['"data":"', 'url":"data:image/']),
    "names": (words_in, ["A", "Aa"]),
    "suggestions": (lambda text: suggest(text, ["aaaa", "bbb"]), ["b"]),
    "colours": (output.plain, ["\x1b[", "0;"]),
    "python files": (decide._PYTHON_FILE.findall, ["/", ".p"]),
    "commands": (lambda text: checks.tests_among([], set(), text), ["a=b ", "sh ", "-x ", ";"]),
    "rust tests": (
        lambda text: checks.with_old_inline_tests(text.encode(), b""),
        ["#[cfg(test)]\nmod a {\n"],
    ),
    "links": (
        lambda text: with_artifacts(Result(text=text), "t", {}, changed=True),
        ["http://", "."],
    ),
    "edits": (
        lambda text: TextFile("f", text).replaced(text[-SIZE // 2 :] + "!", ""),
        ["\r\n", "\r"],
    ),
    "searches": (lambda text: Query("(a+)+b").in_text(text.encode(), "f"), []),
    "globs": (selector("*a*a*a*a*a*b"), ["/"]),
}


def runaways(tokens, seed):
    """A beginning, and then one or two tokens over and over, as from a model that is stuck."""
    chance, every = random.Random(seed), [*tokens, "\n", " ", "a"]
    for token in every:
        yield token * (SIZE // len(token))
        for blank in "\na":
            yield token + blank * SIZE
    for _ in range(4):
        unit = "".join(chance.sample(every, 2))
        yield chance.choice(every) + unit * (SIZE // len(unit)) + chance.choice(every)


@pytest.mark.parametrize("name", PARSERS)
def test_a_runaway_text_gets_a_result_or_a_clear_error(name):
    parse, tokens = PARSERS[name]
    for text in runaways(tokens, seed=name):
        with suppress(Fault, ToolError):
            assert len(str(parse(text))) < 20 * SIZE


def test_a_fence_that_is_never_closed_is_text():
    text = "```python" + "\n" * SIZE
    assert (unfenced(text), written_calls(TOOLS, text)) == (text, [])
    assert unfenced(f"{text}1\n```\n") == "1"


def test_a_stream_of_tiny_pieces_is_put_together():
    assembly, call = Assembly(), {"function": {"name": "read", "arguments": "x" * 100}}
    for _ in range(SIZE // 6):
        assembly.add({"choices": [{"delta": {"content": " " * 100}}]})
        assembly.add({"choices": [{"delta": {"tool_calls": [call | {"id": "a"}]}}]})
    assembly.end()
    response = assembly.response
    assert len(response.text) == len(response.tool_calls[0].arguments) == SIZE // 6 * 100


BAD = "a" * SIZE + "!"


@pytest.mark.parametrize(
    ("schema", "value", "fault"),
    [
        ({"pattern": "^(a+)+$"}, BAD, "aaa"),
        ({"patternProperties": {"^(a+)+$": {}}, "additionalProperties": False}, {BAD: 1}, "aaa"),
        ({"patternProperties": {"^(a+)+$": {}}, "unevaluatedProperties": False}, {BAD: 1}, "Unev"),
        ({"uniqueItems": True}, [{"n": n % 50_000} for n in range(50_001)], "{'n': 0}"),
    ],
    ids=["pattern", "additional", "unevaluated", "unique"],
)
def test_a_callers_schema_is_checked_in_one_pass(schema, value, fault):
    assert fault in violations(schema, value)


def test_references_that_branch_at_each_level_are_given_up():
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    value = 1
    for _ in range(40):
        value = [value]
    either = dialect | {"type": "array", "anyOf": [{"items": {"$ref": "#"}}] * 2}
    assert "branch too often" in violations(either, value)
    chain = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    assert "branch too often" in own_schema_error({"$defs": chain | {"40": {}}})


def test_a_parser_that_stalls_is_stopped_even_within_a_regex():
    with pytest.raises(OutOfTime), cpu_limit(0.05):
        re.fullmatch("(a+)+", BAD)


def test_a_page_shows_plain_what_it_cannot_render_in_time(monkeypatch):
    monkeypatch.setattr(markup.pygments, "highlight", lambda *_: re.fullmatch("(a+)+", BAD))
    assert markup.code("a < b", "java") == "a &lt; b"
    assert markup.markdown("```java\nstall\n```") == '<p class="verbatim">```java\nstall\n```</p>'
