import re
from datetime import UTC, datetime, timedelta

from shunter.bus.log import new_envelope
from shunter.testing import Reply, call, error
from shunter.view.outline import outline
from shunter.view.tracker import TaskTracker
from shunter.view.waterfall import Waterfall
from shunter.view.work import Wait
from shunter_schemas import (
    PLAN,
    ApprovalDecided,
    ApprovalRequested,
    Chat,
    Failure,
    LlmCompleted,
    LlmDelta,
    LlmQueued,
    LlmRequested,
    LlmRetrying,
    LlmStarted,
    Proposed,
    Question,
    Response,
    TaskCompleted,
    TaskSubmitted,
)
from tests.support import world
from tests.support.scripts import doing, in_goal, planned

START = datetime(2026, 1, 31, 9, tzinfo=UTC)
CHAT = Chat(messages=())
ASKED = LlmRequested(call="c", reply_to=PLAN, action="answer", chat=CHAT, channel="answer")
BUSY = Failure(kind="request_failed", message="Busy.")


def told(history):
    tracker = TaskTracker("t")
    for seq, envelope in enumerate(history, 1):
        tracker.add(seq, envelope)
    return tracker


def timed(*steps):
    """Each step is its second, its lane and its event."""
    steps = [(0, "plan", TaskSubmitted(text="Hi")), *steps]
    sealed = (
        (at, new_envelope(event, world.PLAN.sibling(lane), 1, "x", None))
        for at, lane, event in steps
    )
    return told(e.model_copy(update={"time": START + timedelta(seconds=at)}) for at, e in sealed)


def started(attempt):
    how = {"model": "m", "model_id": "m", "temperature": 0, "max_output_tokens": 9, "free": True}
    return LlmStarted(attempt=attempt, worker="w", delivery=1, action="answer", chat=CHAT, **how)


def queued(cause):
    return LlmQueued(call="c", model="m", cause=cause, reason="Why.", expected_wait_seconds=4)


def delta(text, attempt=1, channel="answer"):
    return 1, "_live", LlmDelta(call="c", attempt=attempt, channel=channel, text=text)


def question(type="question"):
    proposed = Proposed(
        reply_to=PLAN, action=Question(text="?"), require_approval=(), timeout_seconds=None
    )
    said = {"risk": "safe", "reversible": True, "description": "?", "impact": "", "details": {}}
    return ApprovalRequested(id="t.1", action_type=type, deadline=None, proposed=proposed, **said)


async def test_the_outline_has_each_goal_with_its_work_and_every_event_once(project):
    model = (
        planned(a=[], b=[], c=["b"])
        .when(in_goal("b"), error(400, "No."))
        .when(lambda prompt: prompt.tool_results, "Read.")
        .when("", call("read_file", path="notes.txt"))
    )
    tracker = told(history := await world.World(model, project).run())

    lines = [(line.depth, line.state, line.text) for line in outline(tracker)]
    assert lines[:3] == [
        (0, "completed", "Goal a"),
        (1, "completed", 'read_file(path="notes.txt")'),
        (0, "failed", "Goal b"),
    ]
    assert lines[-2:] == [
        (0, "skipped", "Goal c"),
        (1, "skipped", "A goal that it needs has no result."),
    ]
    assert (tracker.answer, tracker.goals["b"].attempt) == ("The final answer.", 2)
    seqs = sorted(seq for _, part in tracker.parts() for seq in part.seqs)
    assert seqs == list(range(1, len(history) + 1))
    assert not any(part.open for _, part in tracker.parts())

    tracker.add(1, history[0])
    assert (tracker.events, tracker.task.state) == (len(history), "failed")


async def test_a_question_is_what_its_task_waits_for_until_a_cancel():
    thinking = Reply("<think>Unclear.</think>", call("ask_user", question="Which?").tool_calls)
    running = world.World(doing(thinking))
    await running.until_asked()
    tracker = told(running.history)
    assert [wait.on for wait in tracker.waits] == ["a person"]
    assert [approval.details for approval in tracker.pending] == [{"question": "Which?"}]
    assert [call.reasoning for call in tracker.calls if call.reasoning] == ["Unclear."]

    await running.cancel()
    tracker = told(await running.finish())
    assert (tracker.waits, tracker.pending, tracker.goals["a"].state) == ([], [], "cancelled")


def test_a_wait_names_what_it_is_for():
    def awaited(lane, event):
        return [wait.told for wait in timed((0, "plan", ASKED), (1, lane, event)).waits]

    assert awaited("c", queued("swap")) == ["Waiting for a GPU. Why. It should end soon."]
    soon = Wait("a GPU", "Why.", datetime.now(UTC) + timedelta(hours=1))
    assert re.fullmatch(r"Why\. About 3[56]\d\d s\.", soon.reason)
    assert awaited("c", queued("rate_limit"))[0].startswith("Waiting for a model.")
    assert awaited("approvals", question("cloud_spend"))[0].startswith("Waiting for a budget.")


def test_a_new_attempt_replaces_the_text_and_the_end_mends_lost_deltas():
    first = [(0, "plan", ASKED), (1, "c", started(1)), delta("Hm", channel="reasoning"), delta("A")]
    assert (timed(*first).answer, timed(*first).calls[0].reasoning) == ("A", "Hm")

    again = [(1, "c", LlmRetrying(attempt=1, failure=BUSY)), (1, "c", started(2))]
    second = [*first, *again, delta(" late"), delta("two", attempt=2)]
    assert timed(*second).answer == "two"

    done = LlmCompleted(attempt=2, text="One, two", reply_to=PLAN, response=Response())
    assert timed(*second, (2, "c", done), delta("!", attempt=2)).answer == "One, two"


def test_the_waterfall_separates_the_phases_with_a_retry_in_place():
    tracker = timed(
        (0, "plan", ASKED),
        (1, "c", queued("slot")),
        (2, "c", queued("loading")),
        (5, "c", started(1)),
        (6, "c", LlmRetrying(attempt=1, failure=BUSY)),
        (7, "c", started(2)),
    )
    waterfall = Waterfall(tracker, START + timedelta(seconds=10))
    assert [(bar.activity, bar.left, bar.width, bar.failed) for bar in waterfall.rows[1].bars] == [
        ("queueing", 0, 20, False),
        ("loading", 20, 30, False),
        ("generating", 50, 10, True),
        ("queueing", 60, 10, False),
        ("generating", 70, 30, False),
    ]
    assert waterfall.totals == {"queueing": 3, "loading": 3, "generating": 4}
    assert not waterfall.squeezed


def test_a_night_spent_waiting_for_a_person_leaves_room_for_the_work():
    decided = ApprovalDecided(id="t.1", action_type="question", decision="approve", by="admin")
    tracker = timed(
        (3, "approvals", question()),
        (40_003, "approvals", decided),
        (40_006, "plan", TaskCompleted()),
    )
    waterfall = Waterfall(tracker, START + timedelta(days=9))
    (bar,) = waterfall.rows[1].bars
    assert (bar.left, bar.width, bar.seconds, waterfall.squeezed) == (37.5, 25, 40_000, True)
    assert [round(seconds) for _, seconds in waterfall.ticks] == [0, 2, 20_003, 40_004, 40_006]


def test_clocks_that_disagree_draw_nothing_outside_the_picture():
    tracker = timed((-5, "plan", ASKED), (-7, "c", started(1)), (0, "plan", TaskCompleted()))
    bars = [bar for row in Waterfall(tracker, START).rows for bar in row.bars]
    assert {(bar.left, bar.width) for bar in bars} == {(0, 0)}
