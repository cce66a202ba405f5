"""Files and batches, through OpenAI's own SDK."""

import asyncio
import json
from collections import Counter
from itertools import groupby

import openai
import pytest

from shunter.bus import subjects
from shunter.stores.batches import Batches
from shunter.testing import Gate, Reply, ScriptedModel, error
from shunter_schemas import LlmStarted
from tests.support.access import key, ok
from tests.support.stack import TOKEN, said
from tests.support.waiting import until

pytestmark = pytest.mark.slow

CHAT = "/v1/chat/completions"


def line(id, text="Hi", model="a", system=None):
    messages = [{"role": "system", "content": system}] if system else []
    body = {"model": model, "messages": [*messages, {"role": "user", "content": text}]}
    return {"custom_id": str(id), "method": "POST", "url": CHAT, "body": body}


def jsonl(lines):
    return "".join(f"{json.dumps(each, ensure_ascii=False)}\n" for each in lines).encode()


def sdk_of(http, token=TOKEN):
    return openai.AsyncOpenAI(base_url=str(http.base_url.join("/v1")), api_key=token, max_retries=0)


async def begin(sdk, content, **options):
    file = await sdk.files.create(file=("lines.jsonl", content), purpose="batch")
    return await sdk.batches.create(
        input_file_id=file.id, endpoint=CHAT, completion_window="24h", **options
    )


async def when(sdk, batch, condition):
    async def holds():
        found = await sdk.batches.retrieve(batch.id)
        return found if condition(found) else None

    return await until(holds, limit=60)


def ended(sdk, batch):
    return when(sdk, batch, lambda found: found.status in ("completed", "failed", "cancelled"))


async def lines_in(sdk, file):
    return [json.loads(each) for each in (await sdk.files.content(file)).content.splitlines()]


def answer_in(result):
    return result["response"]["body"]["choices"][0]["message"]["content"]


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
async def sdk(stack, ollama, gate):
    stack.tune(batch_look=0.05, first_model_retry=0.01, model_server_poll=0.1)
    ollama.model.when("hold", Reply("Held.", gate=gate))
    ollama.model.when("refuse", error(400, "No."))
    ollama.model.when("", lambda prompt: Reply(f"Re {prompt.last}"))
    models = {name: ollama.config(name, slots=2) for name in ("a", "b")}
    await stack.serve_models(gpus={"main": {"vram_gb": 24}}, models=models, takeover_seconds=2)
    async with sdk_of(stack.http) as sdk:
        yield sdk


async def test_mixed_lines_are_answered_model_by_model_and_prefix_by_prefix(stack, ollama, sdk):
    rules = [f"{word} " * 100 for word in ("Translate", "Sum up", "Rate")]
    lines = [line(n, f"q{n}", "ab"[n % 2], rules[n % 3]) for n in range(120)]
    response = {"custom_id": "v", "url": "/v1/responses", "body": {"model": "b", "input": "Hi"}}
    failing = [line("no", "refuse"), line("none", model="unknown")]

    batch = await ended(
        sdk, await begin(sdk, jsonl([*lines, response, *failing]), metadata={"a": "b"})
    )

    assert batch.request_counts.to_dict() == {"total": 123, "completed": 121, "failed": 2}
    assert (batch.status, batch.metadata) == ("completed", {"a": "b"})
    results = {each["custom_id"]: each for each in await lines_in(sdk, batch.output_file_id)}
    assert results.pop("v")["response"]["body"]["output"][0]["content"][0]["text"] == "Re Hi"
    assert {id: answer_in(each) for id, each in results.items()} == {
        str(n): f"Re q{n}" for n in range(120)
    }
    errors = {
        e["custom_id"]: e["error"]["message"] for e in await lines_in(sdk, batch.error_file_id)
    }
    assert errors["none"].startswith('Line 123: There is no model "unknown".')
    assert errors["no"].startswith("Line 122: ")
    assert sorted(move for move in ollama.moves if move.startswith("load")) == ["load a", "load b"]
    prefixes = [each["messages"][0]["content"] for each in ollama.requests if "messages" in each]
    assert len(list(groupby(prefixes))) < 20  # In the file's order there would be 120 changes.
    output = await sdk.files.retrieve(batch.output_file_id)
    assert output.bytes == len((await sdk.files.content(output.id)).content)
    assert {each.priority for each in (await stack.history()).of(LlmStarted)} == {"background"}


async def test_a_batch_fills_the_slots_gives_way_to_a_chat_and_keeps_its_results_when_cancelled(
    stack, ollama, sdk, gate
):
    await sdk.chat.completions.create(**line(0)["body"])
    lines = [
        *(line(n, model="unknown") for n in range(3)),
        *(line(n, "hold") for n in range(3, 50)),
    ]
    batch = await begin(sdk, jsonl(lines))
    await when(sdk, batch, lambda found: found.request_counts.failed == 3 and ollama.active == 2)
    assert said(await stack.chat("a", "Now")) == "Re Now"
    so_far = await stack.http.get(f"/v1/batches/{batch.id}/results")
    assert sorted(json.loads(each)["custom_id"] for each in so_far.text.splitlines()) == [*"012"]
    with pytest.raises(openai.ConflictError, match="Cancel that first"):
        await sdk.files.delete(batch.input_file_id)

    assert (await sdk.batches.cancel(batch.id)).status == "cancelling"

    batch = await ended(sdk, batch)
    assert (batch.status, batch.output_file_id) == ("cancelled", None)
    assert len(await lines_in(sdk, batch.error_file_id)) == 3
    await until(lambda: ollama.active == 0)


async def test_each_line_is_answered_once_though_its_gateway_and_its_worker_go(stack, sdk):
    long = "x" * 700_000  # Its result is stored in two pieces.
    batch = await begin(sdk, jsonl([line("long", long), *(line(n, f"q{n}") for n in range(300))]))
    await when(sdk, batch, lambda found: found.request_counts.completed > 40)
    await stack.stop("gateway")
    async with sdk_of(await stack.gateway()) as second:
        await when(second, batch, lambda found: found.request_counts.completed > 120)
        await stack.stop("llm")
        await stack.start("llm")
        batch = await ended(second, batch)
        results = await lines_in(second, batch.output_file_id)
    assert Counter(each["custom_id"] for each in results) == Counter(
        ["long", *map(str, range(300))]
    )
    assert f"Re {long}" in map(answer_in, results)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_as_windows_saves_it_gives_the_same_results(sdk, encoding):
    text = jsonl([line(1, "Grüße\u2028!"), line(2)]).decode().replace("\n", "\r\n\r\n").rstrip()
    batch = await ended(sdk, await begin(sdk, text.encode(encoding)))
    answers = map(answer_in, await lines_in(sdk, batch.output_file_id))
    assert sorted(answers) == ["Re Grüße\u2028!", "Re Hi"]


async def test_each_bad_line_is_named_and_nothing_runs(ollama, sdk):
    wrong = [line(1), line(2) | {"url": "/v1/tasks"}, {"custom_id": "3", "body": {}}, [1]]
    content = jsonl([line(1)]) + b"\n{oops\n" + jsonl(wrong) + b'{"custom_id": "\xe9"}'

    batch = await ended(sdk, await begin(sdk, content))

    faults = {each.line: each.message for each in batch.errors.data}
    assert (batch.status, list(faults), ollama.requests) == ("failed", [3, 4, 5, 6, 7, 8], [])
    assert faults[4] == "Line 4: Line 1 has the same custom_id."
    assert faults[6].startswith("Line 6: body.model: ")
    empty = await ended(sdk, await begin(sdk, b""))
    assert empty.errors.data[0].code == "empty_file"


async def test_a_batch_keeps_to_the_budget(stack, paid):
    stack.tune(batch_look=0.05)
    await paid(ScriptedModel().when("", "Hi."), monthly_budget_usd=0.31)
    async with sdk_of(stack.http) as sdk:
        batch = await ended(
            sdk, await begin(sdk, jsonl(line(n, model="scripted") for n in range(20)))
        )
        errors = await lines_in(sdk, batch.error_file_id)
    assert {each["response"]["status_code"] for each in errors} == {402}
    costs = await ok(stack.http.get("/v1/costs"))
    assert costs["spent_usd"] == pytest.approx(0.003 * batch.request_counts.completed)
    assert 0 < costs["spent_usd"] <= 0.31


async def test_a_key_has_its_own_files_its_own_limits_and_stops_its_batch_when_revoked(
    stack, sdk, gate
):
    own = await key(stack.http, "default", "submit", models=["a"], log_call_text=False)
    other = await key(stack.http, "default", "submit", "read")
    async with sdk_of(stack.http, own.token) as mine, sdk_of(stack.http, other.token) as theirs:
        batch = await begin(mine, jsonl([line(1, "secret"), line(2, model="b"), line(3, "hold")]))
        await when(theirs, batch, lambda found: found.request_counts.failed == 1 and gate.held)
        await when(mine, batch, lambda found: found.request_counts.completed == 1)
        for attempt in (theirs.files.content(batch.input_file_id), theirs.batches.cancel(batch.id)):
            with pytest.raises(openai.NotFoundError):
                await attempt
        assert (await theirs.files.list()).data == []
    stranger = await key(stack.http, "acme")
    assert (await stack.http.get(f"/v1/batches/{batch.id}", headers=stranger)).status_code == 404

    await ok(stack.http.delete(f"/v1/keys/{own.id}"))

    batch = await ended(sdk, batch)
    (refused,) = await lines_in(sdk, batch.error_file_id)
    assert (batch.status, refused["response"]["status_code"]) == ("cancelled", 403)
    assert "secret" not in "".join(each.model_dump_json() for each in await stack.history())


async def test_files_that_are_deleted_or_have_expired_are_erased(stack, sdk):
    async def stored():
        return (await stack.log.js.stream_info(subjects.FILES)).state.messages

    async def is_empty():
        return await stored() == 0

    brief = {"anchor": "created_at", "seconds": 2}
    batch = await ended(sdk, await begin(sdk, jsonl([line(1)]), output_expires_after=brief))
    assert (await sdk.files.delete(batch.input_file_id)).deleted
    with pytest.raises(openai.NotFoundError):
        await sdk.files.content(batch.input_file_id)
    await until(is_empty)
    assert ((await sdk.files.list()).data, (await sdk.batches.list()).data) == ([], [])


@pytest.mark.usefixtures("with_ailog")
async def test_a_removed_clients_batches_are_erased(stack, sdk, gate):
    await stack.start("executor", "coding")
    acme = await key(stack.http, "acme")
    async with sdk_of(stack.http, acme.token) as theirs:
        batch = await begin(theirs, jsonl([line(1, model="unknown"), line(2, "hold")]))
        await when(theirs, batch, lambda found: found.request_counts.failed and gate.held)
    await ok(stack.http.patch("/v1/clients/acme", json={"enabled": False}))
    await ok(stack.http.delete("/v1/clients/acme"))

    async def is_gone():
        state = (await stack.log.js.stream_info(subjects.FILES)).state
        return not (state.messages or await Batches(stack.log).batches_of("acme"))

    await until(is_gone)


async def test_lists_are_paged_and_a_repeated_request_makes_one_batch(sdk):
    file = await sdk.files.create(file=("a.jsonl", jsonl([line(1)])), purpose="batch")
    new = {"input_file_id": file.id, "endpoint": CHAT, "completion_window": "24h"}
    made = [
        (await sdk.batches.create(**new, extra_headers={"Idempotency-Key": once})).id
        for once in "aabcdef"
    ]
    listed = [batch async for batch in sdk.batches.list(limit=4)]
    assert [batch.id for batch in listed] == made[:0:-1]
    assert {each.status for each in await asyncio.gather(*(ended(sdk, b) for b in listed))} == {
        "completed"
    }
    with pytest.raises(openai.BadRequestError, match="batches alone"):
        await sdk.files.create(file=("a.txt", b"Hi"), purpose="assistants")
