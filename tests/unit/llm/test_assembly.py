from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shunter.llm.replies.assembly import Assembly, with_unopened_reasoning


def assembled(*deltas):
    assembly = Assembly()
    pieces = [p for delta in deltas for p in assembly.add({"choices": [{"delta": delta}]})]
    return [*pieces, *assembly.end()], assembly.response


def split(text, cuts):
    edges = [0, *sorted(cut % (len(text) + 1) for cut in cuts), len(text)]
    return [{"content": text[start:end]} for start, end in pairwise(edges)]


@given(st.lists(st.integers(0, 100)))
def test_reasoning_is_kept_apart_wherever_the_chunks_end(cuts):
    pieces, response = assembled(*split("\n<think>a < b </t></think>\n\nUse <think> tags.", cuts))
    assert (response.reasoning, response.text) == ("a < b </t>", "Use <think> tags.")
    assert "".join(text for is_reasoning, text in pieces if not is_reasoning) == response.text


@given(st.text().filter(lambda text: "<think>" not in text), st.lists(st.integers(0, 100)))
def test_other_text_passes_unchanged_even_if_cut_inside_a_character(text, cuts):
    halves = text.encode("utf-16-be")
    units = "".join(chr(int.from_bytes(halves[n : n + 2])) for n in range(0, len(halves), 2))
    pieces, response = assembled(*split(units, cuts))
    assert "".join(piece for _, piece in pieces) == response.text == text


def test_text_that_only_begins_like_a_tag_is_not_lost():
    assert assembled({"content": "<thi"})[1].text == "<thi"


def test_reasoning_that_never_closes_is_no_answer():
    response = assembled({"content": "<think>Hmm</"})[1]
    assert (response.reasoning, response.text) == ("Hmm</", "")


def part(index=0, id=None, name=None, arguments=""):
    function = {"name": name, "arguments": arguments}
    return {"tool_calls": [{"index": index, "id": id, "function": function}]}


def calls(*deltas):
    return [(call.name, call.arguments) for call in assembled(*deltas)[1].tool_calls]


def test_interleaved_calls_are_joined_by_index():
    parts = [part(0, "a", "f", "{"), part(1, "b", "g", "["), part(0, arguments="}")]
    assert calls(*parts, part(1, arguments="]")) == [("f", "{}"), ("g", "[]")]


def test_calls_that_share_an_index_stay_separate_with_or_without_ids():
    assert calls(part(id="a", name="f", arguments="1"), part(id="b", name="f")) == [
        ("f", "1"),
        ("f", ""),
    ]
    assert calls(part(name="f", arguments="1"), part(name="f")) == [("f", "1"), ("f", "")]


def test_a_call_that_repeats_its_id_and_name_in_each_chunk_is_one_call():
    assert calls(part(0, "a", "f", "{"), part(0, "a", "f", "}")) == [("f", "{}")]


def test_a_call_whose_id_changes_between_chunks_is_one_call():
    parts = part(0, "a", "f"), part(0, "b", arguments="{"), part(0, "c", arguments="}")
    assert calls(*parts) == [("f", "{}")]


def test_content_may_come_as_parts():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Easy."}]}
    parts = [thinking, {"type": "text", "text": "It is "}]
    response = assembled({"content": parts}, {"content": "seven."})[1]
    assert (response.reasoning, response.text) == ("Easy.", "It is seven.")


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("A sum.\n</think>\n\nNine.", "Nine."),
        ("It ends with </think> as usual.", None),
        ("Like this:\n```\nHmm\n</think>\nNine.\n```", None),
        ("Write <think>, then\n</think>\nand the answer.", None),
    ],
)
def test_reasoning_may_lack_its_opening_tag(text, answer):
    assert with_unopened_reasoning(assembled({"content": text})[1]).text == (answer or text)


def test_cached_tokens_are_known_from_a_llama_cpp_that_has_them_only_in_its_timings():
    assembly, usage = Assembly(), {"prompt_tokens": 100, "completion_tokens": 3}
    assembly.add({"choices": [], "usage": usage, "timings": {"cache_n": 90, "prompt_n": 10}})
    assert assembly.response.usage.cached_tokens == 90
