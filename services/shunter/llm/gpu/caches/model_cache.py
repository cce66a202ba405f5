"""Saves and restores the slots of one model. Whatever goes wrong here costs only time."""

import asyncio
import time
from dataclasses import dataclass
from typing import Literal

import structlog
from cachetools import LRUCache

from shunter.config.models import ModelConfig
from shunter_schemas import Json, Response

from ...providers.server import UNANSWERED, ServerError
from ..memory import GB
from ..residents import ResidentModel
from .folder import SavedSlot, SlotFolder
from .prompts import Prompt
from .slot_client import SlotClient, Written
from .slots import Content, Slot, slot_for
from .survey import Survey

_LEAST_TOKENS = 256
_MOST_LONE_CALLS = 4
"""After so many new conversations and no second turn, first turns are no longer saved."""
_UNSAVED_WEIGHT = 4
"""Unsaved tokens are read after every later swap, and at the prompt's end, which is slowest."""
_MOST_MISSES = 2
_COUNT_SLACK = 16
"""A slot lacks the reply's last token, and may hold some that a draft model has proposed."""
_ARRIVAL_SECONDS = 5
"""The longest wait for a call that has its slot to reach the server."""
_POLL_SECONDS = 0.005
_FAILURES = (*UNANSWERED, KeyError, TypeError, OSError)

logger = structlog.get_logger()


class ServerLost(Exception):
    """The server stopped answering during a save or a restore, so its model may be gone."""


@dataclass(frozen=True)
class SlotWish:
    """What the cache must know of a call that is about to run."""

    client: str
    scope: str
    prompt: Prompt
    likely_tokens: int
    preemptible: bool


@dataclass
class SlotUse:
    """A call's use of a slot, from before its restore until its end."""

    wish: SlotWish
    slot: Slot
    is_continuation: bool
    is_pinned: bool
    """Whether the call names its slot. The server then skips its own cache in RAM."""
    restored: SavedSlot | None = None
    is_released: bool = False


class ModelCache:
    def __init__(
        self, resident: ResidentModel, config: ModelConfig, client: SlotClient, folder: SlotFolder
    ) -> None:
        self.problem: str | None = None
        """Why nothing is saved any more, and what would help."""
        self._resident = resident
        self._config = config
        self._client = client
        self._folder = folder
        self._lock = asyncio.Lock()
        self._slots: list[Slot] = []
        self._load: float | None = None
        """The `since` of the load that the slots belong to."""
        self._fingerprint = ""
        self._survey = Survey(clears_idle_slots=False, fixed_bytes=0, token_bytes=0)
        self._method: Literal["as_it_is", "rewound"] = "as_it_is"
        self._misses = self._lone_calls = 0
        self._recent = LRUCache[str, None](256)
        """The last digest of each recent prompt."""

    async def take(self, wish: SlotWish | None, other_calls: int) -> SlotUse | None:
        """Give a call the best slot, with its conversation in it. Raises ServerLost.

        A call without a wish is left to the server, which may give it any idle slot.
        `other_calls` is the number of calls that run on the model, with or without a wish.
        """
        async with self._lock:
            try:
                return await self._take(wish, other_calls)
            except _FAILURES as error:
                self._note_failure(error)
                if _is_refusal(error):
                    return None
                raise ServerLost from None

    def release(self, use: SlotUse) -> None:
        """Free the call's slot. This is safe to repeat."""
        if not use.is_released:
            use.is_released = True
            use.slot.is_busy, use.slot.used_at = False, time.monotonic()

    def note_reply(self, use: SlotUse, request: Json, response: Response) -> None:
        """Note what a call that was sent has left in its slot, whether or not it ran to its end."""
        wish, before, usage = use.wish, use.slot.content, response.usage
        content = Content(wish.prompt, wish.client, frozenset([wish.scope]), wish.likely_tokens)
        content.request, content.awaits_tool = request, bool(response.tool_calls)
        content.called_at, content.may_be_saved = time.time(), not use.slot.is_forgotten
        if response.finish_reason and usage:
            content.tokens = usage.prompt_tokens + usage.completion_tokens
            self._judge_restore(use, usage.cached_tokens)
            if not use.is_continuation and self._lone_calls > _MOST_LONE_CALLS:
                content.may_be_saved = False
        else:  # The server may not have begun, and then the slot holds what it did before.
            content.is_counted = False
            content.may_be_saved &= use.slot.holds_only_own and (
                before is None or before.may_be_saved
            )
        if before and (before.prompt.is_continued_by(wish.prompt) or not content.is_counted):
            content.scopes |= before.scopes
        if before and before.client == wish.client:
            content.saved_tokens = int(min(before.saved_tokens, before.tokens_for(wish.prompt)))
            if usage and usage.cached_tokens is not None:  # It may have gone back to a checkpoint.
                content.saved_tokens = min(content.saved_tokens, usage.cached_tokens)
        use.slot.content = content

    async def save_idle(self, idle_seconds: float = 0) -> None:
        """Save each slot that has been idle for so long, if it is worth that."""
        async with self._lock:
            try:
                since = time.monotonic() - idle_seconds
                await self._save_idle([slot for slot in self._slots if slot.used_at <= since])
            except _FAILURES as error:
                self._note_failure(error)

    async def forget(self, client: str, scope: str | None) -> None:
        """Make sure that no slot with this text is saved from now on."""
        async with self._lock:
            for slot in self._slots:
                content = slot.content
                if content and content.client == client and scope in (None, *content.scopes):
                    content.may_be_saved, content.request = False, {}
                if scope in (None, slot.last_scope):
                    slot.is_forgotten = True

    async def _take(self, wish: SlotWish | None, other_calls: int) -> SlotUse | None:
        if not self.problem and self._load != self._resident.since:
            await self._begin_load()
        if self.problem:
            return None
        await self._let_calls_begin([slot for slot in self._slots if _has_history(slot)])
        free = [slot for slot in self._slots if not slot.is_busy]
        has_unpinned_calls = other_calls > len(self._slots) - len(free)
        if wish and has_unpinned_calls:
            working = await self._client.working_slots() or set()
            free = [slot for slot in free if slot.number not in working]
        if wish is None or not free:
            await self._vacate(self._slots)
            for each in self._slots:
                each.holds_only_own = False
            return None
        slot = slot_for(wish.prompt, free)
        if not (slot.content and slot.content.prompt.is_continued_by(wish.prompt)):
            await self._save_idle([slot])
        if self._survey.clears_idle_slots:
            await self._vacate([other for other in self._slots if other is not slot])
        is_pinned = len(self._slots) > 1 or wish.preemptible
        use = SlotUse(wish, slot, self._note_prompt(wish.prompt), is_pinned)
        await self._restore(use)
        is_own = slot.content is not None and slot.content.client == wish.client
        if wish.preemptible and not is_own:  # It may be cut off before it has replaced the rest.
            slot.content, is_own = None, True
            await self._client.erase(slot.number)
        slot.holds_only_own = is_own and is_pinned and not has_unpinned_calls
        slot.is_busy, slot.is_forgotten, slot.last_scope = True, False, wish.scope
        slot.begins_by = time.monotonic() + _ARRIVAL_SECONDS
        return use

    async def _let_calls_begin(self, slots: list[Slot]) -> None:
        """Wait until the server works on the calls that these slots have been given.

        In a unified cache, a call that begins empties each slot that the server takes for idle.
        That includes one that has just been restored for another call.
        """
        if not self._survey.clears_idle_slots:
            return
        for slot in slots:
            while slot.is_busy and time.monotonic() < slot.begins_by:
                working = await self._client.working_slots()
                if working is None or slot.number in working:
                    slot.begins_by = 0
                else:
                    await asyncio.sleep(_POLL_SECONDS)

    async def _vacate(self, slots: list[Slot]) -> None:
        """Save these slots, whose content the server may be about to drop."""
        await self._save_idle(slots)
        for slot in slots:
            if not slot.is_busy:
                slot.content = None

    async def _begin_load(self) -> None:
        """Before any prompt is saved, find out that the server's files do end up in the folder."""
        load = self._resident.since
        count, fingerprint = await self._client.describe()
        if fingerprint != self._fingerprint:
            if (survey := await Survey.take(self._client, self._folder, count)) is None:
                self._give_up(
                    f"its server's files don't show in {self._folder.path}, or can't be read. Make "
                    "slots_dir the folder of its --slot-save-path"
                )
                return
            self._survey, self._method, self._misses = survey, "as_it_is", 0
        self._slots = [Slot(number) for number in range(count)]
        self._load, self._fingerprint = load, fingerprint
        self._resident.saves_prompts = True

    def _note_prompt(self, prompt: Prompt) -> bool:
        """Notes whether the prompt continues a recent one, and says so."""
        is_continuation = any(each in self._recent for each in prompt.digests)
        self._lone_calls = 0 if is_continuation else self._lone_calls + 1
        self._recent[prompt.digests[-1]] = None
        return is_continuation

    async def _restore(self, use: SlotUse) -> None:
        slot, prompt = use.slot, use.wish.prompt
        in_slot = slot.content.tokens_for(prompt) if slot.content else 0

        def seconds_gained(saved: SavedSlot) -> float:
            share = saved.prompt.share_in(prompt)
            if saved.rewound and share < 1:
                return 0
            gained = (saved.tokens * share - in_slot) * saved.read_seconds / saved.tokens
            return gained - saved.tokens * self._resident.restore_rate.mean

        best = max(self._files_of(use.wish.client), key=seconds_gained, default=None)
        if best is None or seconds_gained(best) <= 0:
            return
        await self._let_calls_begin(self._slots)
        began = time.monotonic()
        # llama.cpp would take damaged numbers, and they would change the reply.
        if await asyncio.to_thread(self._folder.checksum, best.name) != best.checksum:
            self._folder.remove(best.name)
            return
        slot.content = None
        try:
            await self._client.restore(slot.number, best.name)
        except ServerError as error:
            if error.status_code != 400:
                raise
            self._folder.remove(best.name)
            return
        self._resident.restore_rate.recent.append((time.monotonic() - began) / best.tokens)
        self._folder.note_use(best.name)
        slot.content, use.restored = Content.restored_from(best), best
        if best.rewound:
            self._method = "rewound"

    def _judge_restore(self, use: SlotUse, cached_tokens: int | None) -> None:
        """llama.cpp reports success also for a file that it can't use. Only the next call tells."""
        saved = use.restored
        if saved is None or cached_tokens is None:
            return
        if cached_tokens:
            self._misses = 0
            return
        use.slot.content = None
        if not saved.prompt.is_continued_by(use.wish.prompt):
            return
        self._folder.remove(saved.name)
        self._method = "rewound"
        if saved.rewound:
            self._misses += 1
        if self._misses >= _MOST_MISSES:
            self._give_up(
                "its server reads a restored prompt again, as some builds do for a sliding "
                "window. Upgrade llama.cpp"
            )
            self._folder.remove_all(lambda each: each.fingerprint == self._fingerprint)

    async def _save_idle(self, slots: list[Slot]) -> None:
        is_same_load = self._resident.phase == "unloading" or self._load == self._resident.since
        if not is_same_load:
            return
        for slot in slots:
            if self.problem:
                return
            if not slot.is_busy and slot.content and self._is_worth_saving(slot.content):
                await self._save(slot, slot.content)

    def _is_worth_saving(self, content: Content) -> bool:
        """A save writes the whole slot, so it must spare more reading than that takes."""
        resident, size = self._resident, self._survey.size_of(content.tokens)
        unsaved_seconds = (content.tokens - content.saved_tokens) * resident.token_seconds
        return (
            content.may_be_saved
            and content.tokens >= _LEAST_TOKENS
            and _UNSAVED_WEIGHT * unsaved_seconds > content.tokens * resident.save_rate.mean
            and self._folder.has_room_for(size)
        )

    async def _save(self, slot: Slot, content: Content) -> None:
        began, name = time.monotonic(), self._folder.new_name()
        content.saved_tokens = content.tokens  # One try is enough, however it ends.
        rewinds = self._method == "rewound" and content.is_counted and "messages" in content.request
        written = checksum = None
        try:
            written = await self._write(slot, content, name, rewinds=rewinds)
            if written:
                checksum = await asyncio.to_thread(self._folder.checksum, name)
        finally:
            if checksum is None:
                slot.content = None
                self._folder.remove(name)
        if written is None or checksum is None:
            return
        tokens, size = written
        for earlier in self._files_of(content.client):
            if earlier.prompt.is_continued_by(content.prompt) and earlier.tokens <= tokens:
                content.scopes |= earlier.scopes
                self._folder.remove(earlier.name)
        self._folder.add(
            SavedSlot(
                name=name,
                fingerprint=self._fingerprint,
                client=content.client,
                scopes=content.scopes,
                prompt=content.prompt,
                called_at=content.called_at,
                tokens=tokens,
                rewound=rewinds,
                read_seconds=tokens * self._resident.token_seconds,
                size=size,
                checksum=checksum,
            )
        )
        self._folder.trim(self._config.slots_gb * GB)
        content.tokens = content.saved_tokens = tokens
        self._resident.save_rate.recent.append((time.monotonic() - began) / tokens)

    async def _write(
        self, slot: Slot, content: Content, name: str, *, rewinds: bool
    ) -> Written | None:
        """Have the server write the slot to this file. Gives None if that must not be used."""
        expected = content.tokens if content.is_counted else None
        if rewinds:
            request, awaits_tool = content.request, content.awaits_tool
            expected = await self._client.rewind(slot.number, request, awaits_tool=awaits_tool)
        written = await self._client.save(slot.number, name)
        # Another count shows that some other program's call has had the slot since.
        is_ours = expected is None or abs(written.tokens - expected) <= _COUNT_SLACK
        if not (is_ours and written.tokens and written.size):
            return None
        if self._survey.is_trusted(written):
            return written
        if "messages" not in content.request:
            return None
        tried = await self._survey.try_window(
            self._client, self._folder, slot.number, name, content.request
        )
        if tried is None:
            self._give_up("a restored prompt would change its replies. Start it without --swa-full")
        return tried

    def _files_of(self, client: str) -> list[SavedSlot]:
        own = self._fingerprint, client
        return [saved for saved in self._folder.saved() if (saved.fingerprint, saved.client) == own]

    def _note_failure(self, error: Exception) -> None:
        logger.warning("gpu.cache", model=self._resident.name, error=repr(error))
        if _is_refusal(error):
            self._give_up(f"its server refuses to save a slot ({error})")
        elif isinstance(error, KeyError | TypeError):
            self._give_up("its server doesn't answer as llama.cpp does. Remove slots_dir")
        elif isinstance(error, PermissionError):
            self._give_up(f"the llm worker may not write to {self._folder.path}. Allow that")

    def _give_up(self, cause: str) -> None:
        self.problem = (
            f'Model "{self._resident.name}" loses its caches at each swap, as {cause}. '
            "Then run `shunter reload`."
        )
        self._resident.saves_prompts = False


def _has_history(slot: Slot) -> bool:
    return slot.content is not None and slot.content.tokens >= _LEAST_TOKENS


def _is_refusal(error: Exception) -> bool:
    """An older router drops the query that names the action, so it can never save a slot."""
    if not isinstance(error, ServerError):
        return False
    return error.status_code == 501 or "Invalid action" in str(error)
