"""What each of a loaded model's slots holds, and which slot a call should take."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from shunter_schemas import Json

from .folder import SavedSlot
from .prompts import Prompt


@dataclass
class Content:
    """A conversation in a slot."""

    prompt: Prompt
    client: str
    scopes: frozenset[str]
    tokens: int
    saved_tokens: int = 0
    """How many of the tokens need no save, as a file has them."""
    is_counted: bool = True
    """Whether the server has told `tokens`. For a call that was cut off they are a guess."""
    may_be_saved: bool = True
    called_at: float = 0
    request: Json = field(default_factory=dict)
    """The last call's body, which is needed to rewind the slot."""
    awaits_tool: bool = False

    @classmethod
    def restored_from(cls, saved: SavedSlot) -> "Content":
        return cls(saved.prompt, saved.client, saved.scopes, saved.tokens, saved.tokens)

    def tokens_for(self, prompt: Prompt) -> float:
        """About how many tokens of this prompt the slot has."""
        return self.tokens * self.prompt.share_in(prompt)


@dataclass
class Slot:
    number: int
    content: Content | None = None
    """None if the slot is empty, or holds something unknown."""
    is_busy: bool = False
    begins_by: float = 0
    """Until this time, its call may still be on the way to the server."""
    used_at: float = 0
    last_scope: str = ""
    holds_only_own: bool = False
    """Whether all that is in it is known, and belongs to the client of its last call."""
    is_forgotten: bool = False
    """Whether its last call has been deleted, and may leave nothing that is saved."""


def slot_for(prompt: Prompt, free: Sequence[Slot]) -> Slot:
    """The slot that has at least half of the prompt, or else the one that is missed least."""

    def share(slot: Slot) -> float:
        if slot.content is None:
            return 0
        if slot.content.prompt.is_continued_by(prompt):
            return 1
        return prompt.share_in(slot.content.prompt)

    closest = max(free, key=share)
    if share(closest) >= 0.5:
        return closest
    return min(free, key=lambda slot: (slot.content is not None, slot.used_at))
