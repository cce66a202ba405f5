"""Puts a response together from its chunks, as they come."""

import re
from dataclasses import dataclass, field

from pydantic import ValidationError

from shunter.base.text import as_text, sanitise
from shunter_schemas import Json, RawToolCall, Response, Thought, Usage

_OPEN, _CLOSE = "<think>", "</think>"
_UNOPENED = re.compile(rf"(.*?)\n{_CLOSE}\n\s*(.*)", re.DOTALL)


class _Text:
    """Gathers text, holding back the first half of a surrogate pair until the second has come."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._half = ""

    def add(self, text: str) -> str:
        text, self._half = self._half + text, ""
        if text and "\ud800" <= text[-1] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        self._parts.append(sanitise(text))
        return self._parts[-1]

    def __str__(self) -> str:
        return "".join(self._parts) + sanitise(self._half)


class _ThinkTags:
    """Splits off reasoning that a model writes in tags before its answer, wherever chunks end."""

    def __init__(self, *, verbatim: bool) -> None:
        self._place = "answer" if verbatim else "start"
        self._held = ""
        self._blanks: list[str] = []
        """The white space before the first word, which may turn out to be a tag."""

    def split(self, text: str) -> tuple[str, str]:
        """The reasoning and the answer that `text` makes certain."""
        reasoning, rest, self._held = "", self._held + text, ""
        if self._place == "start":
            self._blanks.append(rest.removesuffix(word := rest.lstrip()))
            if word.startswith(_OPEN):
                self._place, rest = "thinking", word.removeprefix(_OPEN)
            elif _OPEN.startswith(word):
                self._held = word
                return "", ""
            else:
                self._place, rest = "answer", "".join(self._blanks) + word
            self._blanks.clear()
        if self._place == "thinking":
            reasoning, closed, rest = rest.partition(_CLOSE)
            if not closed:
                cut = reasoning.rfind("<")
                if cut >= 0 and _CLOSE.startswith(reasoning[cut:]):
                    reasoning, self._held = reasoning[:cut], reasoning[cut:]
                return reasoning, ""
            self._place = "after"
        if self._place == "after" and (rest := rest.lstrip()):
            self._place = "answer"
        return reasoning, rest

    def end(self) -> tuple[str, str]:
        """The text that was held back in case it began a tag."""
        held, self._held, self._blanks = "".join(self._blanks) + self._held, "", []
        return (held, "") if self._place == "thinking" else ("", held)


@dataclass
class GrowingCall:
    """A tool call, as far as it has come."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class Assembly:
    """A response as it grows.

    If `verbatim`, reasoning that is written in tags stays in the text.
    """

    def __init__(self, *, verbatim: bool = False) -> None:
        self.begun = False
        """Whether the model has written anything."""
        self.has_thought = False
        """Whether the model has reasoned, of which a provider may show less than it bills."""
        self.signed: list[Thought] = []
        self.finish_reason: str | None = None
        self.prompt_seconds: float | None = None
        """How long the server says that it took to read the prompt."""
        self._unsigned: list[str] = []
        self._text, self._reasoning = _Text(), _Text()
        self._tags = _ThinkTags(verbatim=verbatim)
        self.calls: list[GrowingCall] = []
        self._latest_at: dict[int, GrowingCall] = {}
        self._model: str | None = None
        self._usage: Json = {}

    def add(self, chunk: Json) -> list[tuple[bool, str]]:
        """Take a chunk, and give its new text, each piece with whether it is reasoning."""
        self._model = self._model or chunk.get("model")
        if timings := chunk.get("timings"):
            if isinstance(milliseconds := timings.get("prompt_ms"), int | float):
                self.prompt_seconds = milliseconds / 1000
            if "cache_n" in timings:  # Older builds of llama.cpp leave it out of the usage.
                self._usage["prompt_tokens_details"] = {"cached_tokens": timings["cache_n"]}
        if usage := chunk.get("usage"):
            self._usage |= {name: count for name, count in usage.items() if count is not None}
        for choice in (chunk.get("choices") or [])[:1]:
            delta = choice.get("delta") or {}
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            for part in delta.get("tool_calls") or ():
                self._add_to_call(part)
            for block in delta.get("thinking_blocks") or delta.get("reasoning_details") or ():
                self._add_block(block)
            content = delta.get("content")
            reasoning, text = self._tags.split(_text_in(content, "text"))
            apart = delta.get("reasoning_content") or delta.get("reasoning") or ""
            apart += _text_in(content, "thinking")
            self.has_thought |= bool(apart or self.signed or delta.get("thinks"))
            self.begun |= bool(content or apart or self.calls)
            return self._gather(apart + reasoning, text)
        return []

    def end(self) -> list[tuple[bool, str]]:
        return self._gather(*self._tags.end())

    @property
    def response(self) -> Response:
        return Response(
            text=str(self._text),
            reasoning=str(self._reasoning),
            tool_calls=tuple(
                RawToolCall(
                    id=sanitise(c.id),
                    name=sanitise(c.name),
                    arguments=sanitise("".join(c.arguments)),
                )
                for c in self.calls
            ),
            finish_reason=self.finish_reason,
            model_version=self._model and sanitise(self._model),
            usage=_usage(self._usage),
            signed=tuple(self.signed),
        )

    def _gather(self, reasoning: str, text: str) -> list[tuple[bool, str]]:
        pieces = [(True, self._reasoning.add(reasoning))] if reasoning else []
        return pieces + ([(False, self._text.add(text))] if text else [])

    def _add_block(self, block: Json) -> None:
        """A block of litellm's or OpenRouter's. Its text comes in pieces, then its signature."""
        self._unsigned.append(block.get("thinking") or block.get("text") or "")
        if signature := block.get("signature") or block.get("data"):
            redacted, labels = "data" in block, {key: block.get(key) for key in ("format", "id")}
            text = "" if redacted else sanitise("".join(self._unsigned))
            self.signed.append(Thought(text=text, signature=signature, redacted=redacted, **labels))
            self._unsigned.clear()

    def _add_to_call(self, part: Json) -> None:
        function = part.get("function") or {}
        index, id, name = part.get("index") or 0, part.get("id") or "", function.get("name") or ""
        call = self._latest_at.get(index)
        # Some servers give every parallel call index 0, and some give each chunk another id.
        # So only a name starts a new call, unless it comes with the same id again.
        if call is None or (name and call.name and not (id and id == call.id)):
            self.calls.append(call := GrowingCall())
            self._latest_at[index] = call
        call.id, call.name = call.id or id, call.name or name
        call.arguments.append(as_text(function.get("arguments") or ""))


def _text_in(content: str | list[Json] | None, kind: str) -> str:
    """The text of this kind in a chunk's content, which may come as a list of parts."""
    if not isinstance(content, list):
        return content or "" if kind == "text" else ""
    return "".join(_text_in(part.get(kind), "text") for part in content if part.get("type") == kind)


def with_unopened_reasoning(response: Response) -> Response:
    """Takes the text before a lone closing tag for reasoning: the prompt's template opened it."""
    found = _UNOPENED.fullmatch(response.text)
    if response.reasoning or not found or any(mark in found[1] for mark in (_OPEN, "```")):
        return response
    return response.model_copy(update={"reasoning": found[1], "text": found[2]})


def _usage(reported: Json) -> Usage | None:
    """The reported usage. Some servers leave the total out, or send null counts until the end."""
    asked, said = reported.get("prompt_tokens"), reported.get("completion_tokens")
    if not (isinstance(asked, int) and isinstance(said, int)):
        return None
    parts = reported.get("prompt_tokens_details") or {}
    cache = {name: parts.get(name) for name in ("cached_tokens", "cache_write_tokens")}
    lives = parts.get("cache_creation_token_details") or {}
    cache["hour_cache_write_tokens"] = lives.get("ephemeral_1h_input_tokens") or None
    thought = (reported.get("completion_tokens_details") or {}).get("reasoning_tokens") or None
    total = reported.get("total_tokens")
    total = max(total if isinstance(total, int) else 0, asked + said)
    more = {
        "total_tokens": total,
        "completion_tokens": total - asked,  # xAI counts reasoning only in the total.
        "reasoning_tokens": thought,
    }
    try:
        return Usage.model_validate(reported | cache | more)
    except ValidationError:
        return None
