"""Writes a translated reply while its model is still at it, tool calls included."""

from shunter.base.text import parse_json
from shunter.protocols.api import Writer
from shunter_schemas import Json

from ..replies.assembly import Assembly


class LiveReply:
    """Writes a reply as it comes.

    Most protocols need a tool call whole before anything else begins.

    Some servers mix their calls' pieces. Whatever comes amid a call then waits for the reply's end.
    """

    def __init__(self, writer: Writer, assembly: Assembly, *, streams_calls: bool) -> None:
        self._writer = writer
        self._assembly = assembly
        self._streams_calls = streams_calls
        self._signed = 0
        self._calls = 0
        """How many have begun."""
        self._open = False
        self._parts = 0
        """The number of parts of the open call's arguments that have been written."""
        self._mixed = False
        self._held: list[tuple[bool, str]] = []

    def follow(self, pieces: list[tuple[bool, str]]) -> list[Json]:
        """The documents for what the assembly has just taken in."""
        self._held += (piece for piece in pieces if piece[1])
        documents = self._arguments()
        calls = self._assembly.calls if self._streams_calls else []
        signed = self._assembly.signed[self._signed :]
        if not (self._held or signed or len(calls) > self._calls) or not self._close_call():
            return documents
        documents += self._text()
        while len(calls) > self._calls and self._close_call():
            call = calls[self._calls]
            begun = self._writer.begin_call(call.id, call.name) if call.name else None
            if begun is None:
                break
            self._calls, self._open, self._parts = self._calls + 1, True, 0
            documents += begun + self._arguments()
        return documents

    def end(self) -> list[Json]:
        """The writer's ending has the calls that were not begun."""
        return self._text()

    def _text(self) -> list[Json]:
        documents = []
        for is_reasoning, text in self._held:
            documents += self._writer.piece(*(("", text) if is_reasoning else (text, "")))
        for thought in self._assembly.signed[self._signed :]:
            documents += self._writer.signed(thought)
        self._held, self._signed = [], len(self._assembly.signed)
        return documents

    def _arguments(self) -> list[Json]:
        if not self._open:
            return []
        parts = self._assembly.calls[self._calls - 1].arguments
        text, self._parts = "".join(parts[self._parts :]), len(parts)
        return self._writer.arguments(text) if text else []

    def _close_call(self) -> bool:
        """Whether no call is open now."""
        if self._open and not self._mixed:
            try:
                parse_json("".join(self._assembly.calls[self._calls - 1].arguments))
                self._open = False
            except ValueError:
                self._mixed = True
        return not self._open
