"""Answers one line of a batch, as the model endpoints would answer its body."""

import asyncio
from itertools import count
from typing import Any, NamedTuple

from pydantic_core import to_json
from starlette.types import Message

from shunter.base.errors import Malformed, Refused
from shunter.base.text import parse_json
from shunter.protocols import APIS
from shunter.protocols.openai_chat import openai_error
from shunter.stores.file_contents import Part

from ..models.calls import Caller
from ..models.relay import Relay
from ..problems import explain
from .plan import Line

_OUTAGES = (429, 503, 507)
"""The statuses that say nothing about the line. It waits for as long as they last."""
_TRIES = 3
_LONGEST_PAUSE = 30


class _Reply(NamedTuple):
    status: int
    body: Any
    call: str | None = None


async def answer(caller: Caller, batch: str, line: Line) -> tuple[Part, bytes]:
    """The file that the line's result belongs in, and the result."""
    failures, first_pause = 0, caller.link.config.tuning.first_model_retry
    for tries in count():
        reply = await _ask(caller, line)
        failures += reply.status not in _OUTAGES or _is_out_of_credit(reply)
        may_pass = reply.status >= 500 or reply.status in _OUTAGES
        if not may_pass or failures == _TRIES:
            break
        await asyncio.sleep(min(first_pause * 2 ** min(tries, 16), _LONGEST_PAUSE))
    result = {
        "id": f"batch_req_{batch.removeprefix('batch_')}_{line.number}",
        "custom_id": line.custom_id,
        "response": {"status_code": reply.status, "request_id": reply.call, "body": reply.body},
        "error": None if reply.status < 300 else _error_of(reply, line.number),
    }
    return "output" if reply.status < 300 else "error", to_json(result) + b"\n"


async def _ask(caller: Caller, line: Line) -> _Reply:
    body = {name: value for name, value in line.body.items() if not name.startswith("stream")}
    head: Message = {}
    pieces: list[bytes] = []

    async def never_hang_up() -> Message:
        return await asyncio.Future[Message]()

    async def take(message: Message) -> None:
        if message["type"] == "http.response.start":
            head.update(message)
        else:
            pieces.append(message["body"])

    try:
        if body.get("previous_response_id"):
            raise Malformed("previous_response_id: a batch's lines can't continue a response.")
        await Relay(caller, APIS[line.url.removeprefix("/v1/")], body)({}, never_hang_up, take)
    except Refused as refusal:
        status, detail, _ = explain(refusal)
        return _Reply(status, openai_error(status, detail))
    call, text = dict(head["headers"])[b"x-shunter-call"].decode(), b"".join(pieces)
    try:
        return _Reply(head["status"], parse_json(text), call)
    except ValueError:
        status = head["status"] if head["status"] >= 300 else 502
        words = f"The server's reply is no JSON: {text[:500].decode(errors='replace')}"
        return _Reply(status, openai_error(status, words), call)


def _error_in(reply: _Reply) -> dict[str, Any]:
    error = reply.body.get("error") if isinstance(reply.body, dict) else None
    return error if isinstance(error, dict) else {"message": error or reply.body}


def _is_out_of_credit(reply: _Reply) -> bool:
    """OpenAI gives that the status of a rate limit."""
    return _error_in(reply).get("code") == "insufficient_quota"


def _error_of(reply: _Reply, number: int) -> dict[str, Any]:
    error = _error_in(reply)
    code = str(error.get("code") or f"http_{reply.status}")
    return {"code": code, "message": f"Line {number}: {error.get('message')}", "line": number}
