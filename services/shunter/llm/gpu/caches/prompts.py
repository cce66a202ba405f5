"""A prompt as a chain of digests, by which the prompts that begin alike are found."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from pydantic_core import to_json

from shunter_schemas import Chat

_BLOCK = 2000
"""A long message is cut into blocks of so many bytes, as instructions often differ at their end."""


@dataclass(frozen=True)
class Prompt:
    """The tools and the messages, in blocks. It holds none of their text."""

    digests: tuple[str, ...]
    """For each block, a digest of the client and of all up to that block's end."""
    ends: tuple[int, ...]
    """For each block, the bytes up to its end."""

    @classmethod
    def of(cls, client: str, chat: Chat) -> Self:
        so_far, size = hashlib.sha256(f"{client}/".encode()), 0
        digests, ends = [], []
        for block in _blocks(chat):
            so_far.update(block)
            size += len(block)
            digests.append(so_far.hexdigest()[:24])
            ends.append(size)
        return cls(tuple(digests), tuple(ends))

    def share_in(self, other: "Prompt") -> float:
        """The share of this prompt with which the other begins, from 0 to 1."""
        shared = 0
        for own, theirs, end in zip(self.digests, other.digests, self.ends, strict=False):
            if own != theirs:
                break
            shared = end
        return shared / self.ends[-1]

    def is_continued_by(self, other: "Prompt") -> bool:
        return self.share_in(other) == 1


def _blocks(chat: Chat) -> Iterator[bytes]:
    """Reasoning is left out, as a later turn may or may not repeat it."""
    yield to_json(chat.tools)
    for message in chat.messages:
        text = to_json([message.role, message.content, message.tool_calls])
        yield from (text[start : start + _BLOCK] for start in range(0, len(text), _BLOCK))
