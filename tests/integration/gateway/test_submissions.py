"""What a submission may say about its task: attachments, a kind, a model and limits."""

import base64

from shunter.testing import Gate, Reply, ScriptedModel, call, error
from shunter_schemas import LlmStarted, MessagesReceived, TaskSubmitted
from tests.support.documents import pdf, picture, written
from tests.support.scripts import direct, doing, results, simple
from tests.support.waiting import until

PNG = picture()
DATA_URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
COUNT = {"type": "object", "properties": {"code": {"type": "integer"}}, "required": ["code"]}


def attached(**files):
    return [
        {"name": name.replace("_", "."), "data": base64.b64encode(data).decode()}
        for name, data in files.items()
    ]


def images_in(prompt):
    parts = (p for m in prompt.messages if isinstance(m["content"], list) for p in m["content"])
    return [part["image_url"]["url"] for part in parts if "image_url" in part]


async def test_attached_files_are_searched_and_read_also_in_the_next_turn(stack):
    search = call("search_files", query="honey")
    model = direct().when("", search, "Found.", call("read_file", path="bill.pdf"), "Read.")
    files = attached(bill_pdf=pdf(written("Honey: 12")), list_txt="Honey\r\n".encode("utf-16"))
    await (await stack.run(model)).turn("Find the honey", attachments=files)
    assert results(model) == ["attachments/bill.pdf:2: Honey: 12\nattachments/list.txt:1: Honey"]
    assert "attachments/bill.pdf" in model.prompts[1].text
    await stack.turn("Read the bill")
    assert results(model) == ["[Page 1]\nHoney: 12"]


async def test_an_image_reaches_the_model_and_is_in_the_log_once(stack, project):
    (project / "hive.png").write_bytes(PNG + b"hive")
    await stack.run(model := direct().when("", call("read_file", path="hive.png"), "Two."))
    history = await stack.task(project="app", attachments=attached(bee_png=PNG))
    assert [len(images_in(prompt)) for prompt in model.prompts] == [0, 1, 2]
    assert images_in(model.prompts[-1])[0] == DATA_URL
    data = DATA_URL.partition(",")[2]
    assert "".join(event.model_dump_json() for event in history).count(data) == 1


async def test_a_model_that_cannot_see_is_told_of_the_image(stack):
    model = direct().when(images_in, error(400, "image input is not supported")).when("", "Blind.")
    history = await (await stack.run(model)).task(attachments=attached(bee_png=PNG))
    assert history.closing.answer == "Blind."
    assert "which you can't see" in model.prompts[-1].last


async def test_a_paste_that_is_too_long_for_the_context_becomes_an_attachment(stack):
    stack.use(model := doing(call("search_files", query="line 5000$")), context=8000)
    text = "".join(f"This is line {n}\n" for n in range(10_000)) + "What is wrong?"
    history = await (await stack.run()).task(text)
    assert results(model) == ["attachments/pasted.txt:5001: This is line 5000"]
    assert history.one(TaskSubmitted).text.endswith("What is wrong?")


async def test_a_stated_kind_needs_no_triage_and_a_named_model_makes_every_call(stack):
    stack.use(ScriptedModel().when("", "Four."))
    stack.configure(models={"first": stack.config.models["scripted"]} | stack.config.models)
    history = await (await stack.run()).task(kind="simple_query", model="scripted")
    assert [(call.action, call.model) for call in history.of(LlmStarted)] == [
        ("answer", "scripted")
    ]


async def test_a_task_with_a_result_schema_works_as_usual_and_ends_with_checked_json(stack):
    model = direct().when("", {"code": "?"}, {"code": 4711}, schema="result")
    await stack.run(model.when("", call("read_file", path="notes.txt"), "It is 4711."))
    history = await stack.task(project="app", result_schema=COUNT)
    assert results(model) == ["The hive code is 4711.\n"]
    assert history.closing.result == {"code": 4711}


async def test_a_reply_with_a_project_can_read_that_project(stack):
    model = ScriptedModel().when("", call("read_file", path="notes.txt"), {"code": 4711})
    history = await (await stack.run(model)).task(project="app", reply={"json_schema": COUNT})
    assert (results(model), history.closing.result) == (
        ["The hive code is 4711.\n"],
        {"code": 4711},
    )


async def test_a_task_fails_at_its_deadline(stack):
    await stack.run(simple(Reply("It takes long.", gate=Gate())))
    failure = (await stack.task(deadline="1s")).closing.failure
    assert (failure.kind, "deadline (1s)" in failure.message) == ("timed_out", True)


async def test_no_call_begins_that_could_pass_the_tasks_limit(paid):
    stack = await paid(model := simple("Hi."))
    assert (
        await stack.task(max_cost_usd=0.29, kind="simple_query")
    ).closing.failure.code == "max_cost"
    assert len(model.prompts) == 0
    assert (await stack.task(max_cost_usd=0.31, kind="simple_query")).closing.answer == "Hi."


async def test_a_running_task_is_steered_over_http(stack):
    model = direct().when("French", "Quatre.").when("", Reply("It is four.", gate=(gate := Gate())))
    id = await (await stack.run(model)).submit()
    await until(lambda: gate.held)

    async def tell(task):
        return (
            await stack.http.post(f"/v1/tasks/{task}/messages", json={"text": "French"})
        ).status_code

    assert await tell(id) == 202
    await stack.seen(MessagesReceived, id)
    gate.open()
    assert (await stack.finished(id)).closing.answer == "Quatre."
    assert (await tell(id), await tell("nothing")) == (409, 404)


async def test_a_bad_field_is_refused_by_its_name(stack):
    await stack.run(simple("Never."))
    for fields, told in [
        ({"attachments": [{"name": "../a", "data": ""}]}, "without a folder"),
        ({"attachments": [{"name": "a", "data": "data:,x"}]}, "not base64"),
        ({"attachments": attached(a=b"1") * 2}, "same name"),
        ({"deadline": "soon"}, "deadline"),
        ({"model": "scriptet"}, "scripted"),
        ({"result_schema": {"type": "thing"}}, "result_schema"),
    ]:
        response = await stack.http.post("/v1/tasks", json={"text": "Hi", **fields})
        assert (response.status_code, told in response.text) == (422, True), response.text


async def test_a_file_that_cannot_be_read_is_named_when_it_is_attached(stack):
    files = attached(note_txt=b"Fine", lease_docx=b"PK\x03\x04 torn")
    response = await (await stack.gateway()).post(
        "/v1/tasks", json={"text": "A", "attachments": files}
    )
    assert response.status_code == 422
    assert response.json()["detail"].startswith("attachments: 'lease.docx' can't be read: ")
