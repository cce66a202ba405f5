"""Finds out, by trying it, how a llama.cpp server treats the slots of one model."""

import asyncio
from dataclasses import dataclass
from typing import Self

from shunter_schemas import Json

from .folder import SlotFolder
from .slot_client import PROBE, SlotClient, Written

_STEP_BACK = 37
"""Fewer tokens than any window has, and no number at which a server makes a checkpoint."""


@dataclass
class Survey:
    clears_idle_slots: bool
    """Whether a call empties every idle slot, as it does in a unified cache."""
    fixed_bytes: float
    token_bytes: float
    """A file that holds all its tokens has `fixed_bytes`, and this for each."""
    checks_windows: bool = False
    """Whether it has been seen to notice that a file lacks the tokens before its window."""

    @classmethod
    async def take(cls, client: SlotClient, folder: SlotFolder, slots: int) -> Self | None:
        """None if the server's files don't show in the folder. It saves only a text of ours."""
        name = folder.new_name()
        try:
            await client.probe(0, PROBE)
            short = await client.save(0, name)
            if await asyncio.to_thread(folder.checksum, name) is None:
                return None
            await client.probe(0, PROBE * 2)
            long = await client.save(0, name)
            clears_idle_slots = False
            if slots > 1:
                await client.probe(1, PROBE)
                clears_idle_slots = (await client.save(0, name)).tokens == 0
        finally:
            folder.remove(name)
        token_bytes = (long.size - short.size) / max(long.tokens - short.tokens, 1)
        return cls(clears_idle_slots, short.size - short.tokens * token_bytes, token_bytes)

    def size_of(self, tokens: int) -> float:
        return self.fixed_bytes + tokens * self.token_bytes

    def is_trusted(self, written: Written) -> bool:
        """Whether a restore of this file is known to leave every reply as it is.

        Newer builds save only the last window of a sliding window's layers. With --swa-full they
        then still take the earlier tokens for cached, so a prompt that differs near the end
        is computed with a gap in its window.
        """
        return self.checks_windows or written.size >= self.size_of(written.tokens - 1)

    async def try_window(
        self, client: SlotClient, folder: SlotFolder, slot: int, name: str, request: Json
    ) -> Written | None:
        """Save the request's prompt alone. Gives None if its restore would leave that gap.

        The slot goes back a few tokens, once as it is and once after a restore. There is a gap if
        the server reads nothing the second time, and yet has less to save than the first.
        """
        tokens = await client.tokens_of(request)
        await client.read(slot, tokens)
        written = await client.save(slot, name)
        if self.is_trusted(written):
            return written
        shorter, trial = tokens[:-_STEP_BACK], folder.new_name()
        try:
            await client.read(slot, shorter)
            whole = await client.save(slot, trial)
            await client.restore(slot, name)
            is_taken = await client.read(slot, shorter) >= len(shorter) - 1
            if is_taken and (await client.save(slot, trial)).size < whole.size:
                return None
        finally:
            folder.remove(trial)
        self.checks_windows = True
        await client.restore(slot, name)
        return written
