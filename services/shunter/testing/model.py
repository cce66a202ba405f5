"""The scripted model: rules from prompt text to reply."""

import asyncio
import json
import re
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self, TypeAlias

from shunter_schemas import Json

from .replies import Gate, Prompt, Reply

Plain: TypeAlias = str | Json | Reply
Scripted: TypeAlias = Plain | Callable[[Prompt], Plain]
Condition: TypeAlias = str | re.Pattern[str] | Callable[[Prompt], object]

_REMEMBERED = 10_000


class ScriptedError(Exception):
    """An HTTP error, for a model that runs in process."""

    def __init__(self, message: str, status_code: int, headers: Mapping[str, str]) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.headers = headers


@dataclass
class _Rule:
    condition: Condition
    schema: str | None
    replies: list[Scripted]

    def matches(self, prompt: Prompt) -> bool:
        if prompt.schema != self.schema:
            return False
        if isinstance(self.condition, str):
            return self.condition in prompt.text
        if isinstance(self.condition, re.Pattern):
            return self.condition.search(prompt.text) is not None
        return bool(self.condition(prompt))

    def take(self, prompt: Prompt) -> Reply:
        scripted = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        plain = scripted(prompt) if callable(scripted) else scripted
        if isinstance(plain, Reply):
            return plain
        return Reply(plain if isinstance(plain, str) else json.dumps(plain))


class ScriptedModel:
    """A model whose first matching rule replies. With no match it answers HTTP 400."""

    def __init__(self) -> None:
        self.prompts: deque[Prompt] = deque(maxlen=_REMEMBERED)
        """The latest requests, oldest first."""
        self._rules: list[_Rule] = []

    def when(self, condition: Condition, *replies: Scripted, schema: str | None = None) -> Self:
        """Add a rule for prompts that ask for `schema`, or for free text if that is None.

        The condition is text in the prompt, a pattern, or a function of the prompt. The replies
        are given in turn, and the last one from then on.
        """
        if not replies:
            raise ValueError("A rule needs at least one reply.")
        self._rules.append(_Rule(condition, schema, list(replies)))
        return self

    def serve(self, port: int = 0) -> AbstractContextManager[str]:
        """Serve OpenAI's protocol on loopback, from a thread. Gives the URL for `api_base`."""
        from .server import serve

        return serve(self.stream, port)

    async def stream(self, request: Json) -> AsyncGenerator[Json, None]:
        """The chunks of the reply. This is all that the id `python/MODULE:OBJECT` needs."""
        self.prompts.append(prompt := Prompt(request))
        rule = next((rule for rule in self._rules if rule.matches(prompt)), None)
        if rule is None:
            problem = f"No rule matches schema {prompt.schema} and {prompt.last[:200]!r}."
            raise ScriptedError(problem, 400, {})
        reply = rule.take(prompt)
        if reply.status != 200:
            raise ScriptedError("".join(reply.text), reply.status, reply.headers)

        for number, delta in enumerate(_deltas(reply)):
            if reply.delay:
                await asyncio.sleep(reply.delay)
            yield _chunk(delta if number else {"role": "assistant", **delta})
            await _pass(reply.gate)
        await _pass(reply.gate)
        if reply.finish_reason:
            # A token is taken to be four characters.
            counted = len(prompt.text) // 4 + 1, len("".join(reply.text)) // 4 + 1
            asked, said = reply.usage or counted
            usage = {
                "prompt_tokens": asked,
                "completion_tokens": said,
                "total_tokens": asked + said,
            }
            yield _chunk({}, reply.finish_reason) | {"usage": usage}


async def _pass(gate: Gate | None) -> None:
    if gate and not gate.is_open:
        gate.held += 1
        try:
            while not gate.is_open:  # noqa: ASYNC110 - it is opened from another thread
                await asyncio.sleep(0.01)
        finally:
            gate.held -= 1


def _deltas(reply: Reply) -> Iterator[Json]:
    pieces = reply.text
    if isinstance(pieces, str):
        size = len(pieces) // 4 + 1
        pieces = [pieces[start : start + size] for start in range(0, len(pieces), size)]
    for piece in pieces:
        yield {"content": piece}
    for index, use in enumerate(reply.tool_calls):
        arguments = use.arguments if isinstance(use.arguments, str) else json.dumps(use.arguments)
        function = {"name": use.name, "arguments": arguments}
        call = {"index": index, "id": f"call_{index}", "type": "function", "function": function}
        yield {"tool_calls": [call]}


def _chunk(delta: Json, finish_reason: str | None = None) -> Json:
    return {
        "id": "scripted",
        "object": "chat.completion.chunk",
        "created": 0,
        "model": "scripted-1",
        "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}],
    }
