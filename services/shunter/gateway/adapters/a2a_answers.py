"""Finds the request that an A2A message answers.

A message has no field for what it replies to, and may come twice. So only a task's first request
takes an answer that doesn't name it.
"""

import re
from collections.abc import Sequence

from shunter.base.errors import Invalid
from shunter.base.parsing import parse_as
from shunter_schemas import Answer, ApprovalView, Json

_DECISIONS = {"approve": "approve", "yes": "approve", "reject": "reject", "no": "reject"}
_NAME = r"#?(?P<name>(?:[\w-]+\.)?\d+)"
# Words approve only if they are nothing but a yes, as "yes, but not that one" is no yes.
_DECISION = re.compile(rf"(?P<word>{'|'.join(_DECISIONS)})(?:\s+{_NAME})?[.!]*", re.IGNORECASE)
_ANSWER = re.compile(rf"answer\s+{_NAME}:\s*(?P<text>.+)", re.IGNORECASE | re.DOTALL)


def answer_in(
    text: str, data: Json, requests: Sequence[ApprovalView]
) -> tuple[ApprovalView, Answer] | None:
    """The request, and the answer to it. None if the message is no answer, and so steers."""
    worded = None if data else _DECISION.fullmatch(text) or _ANSWER.fullmatch(text)
    fields = {name: value for name, value in data.items() if name != "id"}
    name = data.get("id") or (worded["name"] if worded else None)
    if name:
        request = _named(str(name), requests)
    elif worded or "decision" in fields or any(each.state == "pending" for each in requests):
        request = _only_one(requests)
    else:
        return None
    return request, parse_as(Answer, fields or _worded(text, request))


def is_repeat(request: ApprovalView, answer: Answer) -> bool:
    given = request.decision
    same = ("decision", "answer", "instruction")
    if given is None or (answer.arguments is not None and answer.arguments != given.arguments):
        return False
    return all(getattr(given, name) == getattr(answer, name) for name in same)


def how_to_answer(request: ApprovalView) -> str:
    if request.action_type == "question":
        return f'Say "answer {request.number}: " and then your answer.'
    return f'Say "approve {request.number}" or "reject {request.number}".'


def _named(name: str, requests: Sequence[ApprovalView]) -> ApprovalView:
    for request in requests:
        if name in (request.id, str(request.number)):
            return request
    raise Invalid(f'This task has no request "{name[:100]}".')


def _only_one(requests: Sequence[ApprovalView]) -> ApprovalView:
    if len(requests) == 1:
        return requests[0]
    waiting = [each for each in requests if each.state == "pending"]
    if not waiting:
        raise Invalid("The task waits for no answer.")
    ways = " ".join(f"For: {each.description} {how_to_answer(each)}" for each in waiting)
    raise Invalid(f"The task has made several requests, so an answer must name its own. {ways}")


def _worded(text: str, request: ApprovalView) -> Json:
    decision, answer = _DECISION.fullmatch(text), _ANSWER.fullmatch(text)
    if request.action_type != "question" and decision:
        return {"decision": _DECISIONS[decision["word"].casefold()]}
    if request.action_type != "question":
        raise Invalid(f"The task waits for approval. {how_to_answer(request)}")
    if decision and decision["name"] and decision["word"].casefold() == "reject":
        return {"decision": "reject"}
    if decision and decision["name"]:
        return {"answer": decision["word"]}
    return {"answer": answer["text"] if answer else text}
