import re

import httpx

from shunter.testing import ScriptedModel, call


def ask(url, text):
    body = {"messages": [{"role": "user", "content": text}]}
    return httpx.post(f"{url}/chat/completions", json=body, trust_env=False)


def test_the_first_matching_rule_replies_in_turn_and_then_repeats_its_last():
    model = ScriptedModel().when(re.compile(r"b.e"), "one", "two").when("", call("f", x=1))
    with model.serve() as url:
        messages = [ask(url, text).json()["choices"][0]["message"] for text in ["bee"] * 3 + ["x"]]
    assert [message["content"] for message in messages] == ["one", "two", "two", ""]
    assert messages[-1]["tool_calls"][0]["function"] == {"name": "f", "arguments": '{"x": 1}'}
    assert [prompt.last for prompt in model.prompts] == ["bee", "bee", "bee", "x"]


def test_a_prompt_that_no_rule_matches_is_an_error_that_quotes_it():
    with ScriptedModel().when("", "{}", schema="triage").serve() as url:
        response = ask(url, "unscripted")
    assert response.status_code == 400
    assert "'unscripted'" in response.json()["error"]["message"]
