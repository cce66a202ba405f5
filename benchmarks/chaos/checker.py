"""The promises, each as a function from the evidence to what breaks it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from math import isclose

from .evidence import Evidence, Json
from .outside import EDITED, HALF_EDITED, REPLY

_CLOSING = ("task.completed", "task.failed", "task.cancelled")
_REPORTS = ("llm.completed", "llm.failed", "llm.retrying")
_OUTAGE_SECONDS = 10
_SLOTS = 8
_ROUNDING = 1e-9


def closed_once(evidence: Evidence) -> Iterator[str]:
    opened = Counter(event["subject"] for event in evidence.of("task.submitted"))
    closed = Counter(event["subject"] for event in evidence.of(*_CLOSING))
    for task in sorted({*evidence.accepted, *opened}):
        if (opened[task], closed[task]) != (1, 1):
            yield f"{task} was opened {opened[task]} times, and closed {closed[task]} times."
    for event in evidence.of("message.dead"):
        yield f"{event['subject']} has a dead letter: {event['data']['failure']['message']}"


def effects_once_and_allowed(evidence: Evidence) -> Iterator[str]:
    allowed = [
        answer.get("arguments") or request["details"]["arguments"]
        for request, answer in evidence.answers
        if answer["decision"] != "reject" and request["action_type"] != "cloud_spend"
    ]
    counts = Counter(effect["task"] for effect in evidence.effects)
    yield from (f"{task} had its effect {n} times." for task, n in counts.items() if n > 1)
    yield from (f"Nobody allowed {each}." for each in evidence.effects if each not in allowed)
    for event in evidence.of("tool.completed"):
        if "Paid" in event["data"]["result"] and not counts[event["subject"]]:
            yield f"{event['subject']} reports an effect that never happened."


def calls_ended_whole(evidence: Evidence) -> Iterator[str]:
    ended = Counter(event["subject"] for event in evidence.of("llm.completed", "llm.failed"))
    for scope, name in _outside_calls(evidence).items():
        if ended[scope] != 1:
            yield f"{name} ended {ended[scope]} times."
    yield from (f"{id} got {text!r}." for id, text in evidence.replies.items() if text != REPLY)


def lines_answered_once(evidence: Evidence) -> Iterator[str]:
    for ids, results in evidence.batches:
        counts = Counter(result["custom_id"] for result in results)
        yield from (f"{id} has {counts[id]} results." for id in ids if counts[id] != 1)
        for result in results:
            body = result["response"]["body"]
            if not result["error"] and body["choices"][0]["message"]["content"] != REPLY:
                yield f"{result['custom_id']} got {body}."


def programs_took_turns(evidence: Evidence) -> Iterator[str]:
    ran = Counter(note["id"] for note in evidence.program_notes if note["what"] == "ended")
    yield from (f"{job} ran {ran[job]} times." for job in evidence.jobs if ran[job] != 1)
    holding: set[str] = set()
    for note in evidence.program_notes:
        if note["what"] == "freed":
            holding.discard(note["program"])
            if note["jobs"]:
                yield f"{note['program']} was freed in mid-job."
        elif note["what"] == "began":
            if holding - {note["program"]}:
                yield f"{note['id']} began while the other program held its memory."
            holding.add(note["program"])


def changes_made_once(evidence: Evidence) -> Iterator[str]:
    made = {event["data"]["branch"]: event["subject"] for event in evidence.of("coding.completed")}
    for task, count in Counter(made.values()).items():
        if count > 1:
            yield f"{task} made {count} branches."
    # A task that stops between its two edits hands over the first.
    edits = Counter(e["subject"] for e in evidence.of("goal.observed") if e["data"].get("edits"))
    stopped = {event["subject"] for event in evidence.of("task.cancelled", "task.failed")}
    halfway = {task for task in stopped if edits[task] == 1}
    for branch in sorted({*made, *evidence.branches}):
        text, owner = evidence.branches.get(branch), made.get(branch)
        if owner is None or text != (HALF_EDITED if owner in halfway else EDITED):
            yield f"{branch}, of {owner}, holds {text!r}."


def _outside_calls(evidence: Evidence) -> dict[str, str]:
    """The name that its caller gave each, by its scope."""
    names = {}
    for event in evidence.of("llm.requested", "llm.started"):
        if event["subject"].startswith("_") and (messages := event["data"]["chat"]["messages"]):
            names[event["subject"]] = messages[0]["content"]
    return names


def attempts_logged(evidence: Evidence) -> Iterator[str]:
    started = Counter(map(_attempt, evidence.of("llm.started")))
    rows = {(row["task"], row["call"], row["attempt"]): row["status"] for row in evidence.ai_log}
    for attempt in sorted({*started, *rows}):
        if started[attempt] != 1 or rows.get(attempt) not in ("success", "error"):
            yield f"{attempt} began {started[attempt]} times, and its row is {rows.get(attempt)}."
    names = _outside_calls(evidence)
    logged = Counter(names.get(row["task"], row["task"]) for row in evidence.ai_log)
    # A worker that dies takes with it the start of a free outside call that it had just begun.
    # A batch may just have begun a line in each slot.
    excused = {"call": len(evidence.llm_faults), "batch": _SLOTS * len(evidence.llm_faults)}
    for task, count in Counter(evidence.model_requests).items():
        kind = task.partition("-")[0]
        if kind in excused and _died_waiting_for_the_log(evidence, task):
            continue
        if count == logged[task] + 1 and excused.get(kind):
            excused[kind] -= 1
        elif count > logged[task]:
            yield f"The model server had {count} requests of {task}, and the log {logged[task]}."


def _died_waiting_for_the_log(evidence: Evidence, call: str) -> bool:
    """Whether the call ran while the log took nothing, and an llm worker was hit soon after."""
    ran = evidence.last_requested[call]
    was_down = any(0 <= ran - fault < _OUTAGE_SECONDS for fault in evidence.log_faults)
    was_hit = any(0 <= fault - ran < _OUTAGE_SECONDS for fault in evidence.llm_faults)
    return was_hit and (was_down or evidence.small_log)


def money_adds_up(evidence: Evidence) -> Iterator[str]:
    reports = evidence.of(*_REPORTS)
    charged = {_attempt(e): e["data"]["cost_usd"] for e in reports if e["data"]["cost_usd"]}
    booked = {(r["task"], r["call"], r["attempt"]): float(r["usd"]) for r in evidence.ledger}
    for attempt in sorted({*charged, *booked}):
        if not isclose(charged.get(attempt, 0), booked.get(attempt, 0), abs_tol=_ROUNDING):
            yield f"{attempt} cost {charged.get(attempt)}, and {booked.get(attempt)} is booked."

    funds: dict[str | None, float] = defaultdict(float, {None: evidence.budget_usd})
    for request in {r["id"]: r for r, a in evidence.answers if a["decision"] == "approve"}.values():
        funds[request["task"]] += request["details"].get("arguments", {}).get("allowance_usd", 0)
    for row in evidence.ledger:
        funds[row["task"] if row["allowed"] else None] -= float(row["usd"])
    for task, left in funds.items():
        if left < -_ROUNDING:
            yield f"{task or 'The client'} spent ${-left} more than it had."


def nothing_leaked(evidence: Evidence) -> Iterator[str]:
    return iter(evidence.held)


def readers_saw_all(evidence: Evidence) -> Iterator[str]:
    wanted: dict[str | None, list[int]] = defaultdict(list, {None: [*evidence.events]})
    ended = set()
    for seq, event in evidence.events.items():
        if (task := event["subject"]) not in ended:  # A task's stream ends as it closes.
            wanted[task].append(seq)
        if event["type"] in _CLOSING:
            ended.add(task)
    for task, seen in evidence.readers:
        may_miss = evidence.small_log and task is None
        if seen != (sorted({*seen} & {*wanted[task]}) if may_miss else wanted[task]):
            odd = sorted({*seen} ^ {*wanted[task]})[:5]
            yield f"A reader of {task or 'all'} saw {len(seen)} of {len(wanted[task])}: see {odd}."


PROMISES: dict[str, Callable[[Evidence], Iterator[str]]] = {
    "Every accepted task closed exactly once": closed_once,
    "No effect ran twice, or without its approval": effects_once_and_allowed,
    "Every outside call ended once, and no reply was garbled": calls_ended_whole,
    "Every line of a batch was answered once": lines_answered_once,
    "Every program's job ran once, and had the memory to itself": programs_took_turns,
    "Every change of code is on one branch, with each edit once": changes_made_once,
    "Every attempt is in the AI log": attempts_logged,
    "The ledger balances, and no budget was passed": money_adds_up,
    "No message, slot, lease or reservation is still held": nothing_leaked,
    "Every SSE reader saw each lasting event once, in order": readers_saw_all,
}


def broken(evidence: Evidence) -> dict[str, list[str]]:
    found = {promise: [*check(evidence)] for promise, check in PROMISES.items()}
    return {promise: faults for promise, faults in found.items() if faults}


def _attempt(event: Json) -> tuple[str, str, int]:
    return event["subject"], event["lane"], event["data"]["attempt"]
