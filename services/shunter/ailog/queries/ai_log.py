"""Lists the AI log. An item's figures come from its row, and its texts from its events."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

from sqlalchemy import RowMapping, select, text
from sqlmodel import col

from shunter.base.text import storable
from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.bus.retired import Retired
from shunter.stores.database import Database
from shunter_schemas import (
    AiLogItem,
    AttemptReport,
    Attribution,
    Chat,
    Envelope,
    Json,
    ListAiLog,
    LlmRequested,
    LlmStarted,
    Page,
    Response,
)

from ..archive import archive
from ..tables import IS_NO_SUCCESS, AttemptRow
from .paging import page_of


class _Texts:
    """Of one scope's attempts, by their call and their number."""

    def __init__(self) -> None:
        self._requests: dict[tuple[str, int], Chat] = {}
        self._responses: dict[tuple[str, int], Response] = {}

    def add(self, envelope: Envelope) -> None:
        if isinstance(event := envelope.data, LlmStarted):
            self._requests[envelope.lane, event.attempt] = event.chat
        elif isinstance(event, AttemptReport):
            self._responses[envelope.lane, event.attempt] = event.response

    def has(self, row: RowMapping) -> bool:
        known = self._requests if row["status"] == "pending" else self._responses
        return (row["call"], row["attempt"]) in known

    def of(self, row: RowMapping) -> Json:
        chat = self._requests.get(key := (row["call"], row["attempt"]), Chat(messages=()))
        response = None if row["status"] == "pending" else self._responses.get(key)
        system = "\n\n".join(m.content for m in chat.messages if m.role == "system")
        user = next((m.content for m in reversed(chat.messages) if m.role == "user"), "")
        return {
            "request": chat,
            "system_prompt": storable(system),
            "user_prompt": storable(user),
            "response": response,
            "content": response and storable(response.text),
        }


async def list_ai_log(log: Log, database: Database, query: ListAiLog) -> Page[AiLogItem]:
    filters = {"id", "task", "status", "action", "model", *Attribution.model_fields}
    filters |= set() if query.all_clients else {"client"}
    statement = select(AttemptRow).filter_by(**query.model_dump(include=filters, exclude_none=True))
    if query.status in ("pending", "error"):
        statement = statement.where(text(IS_NO_SUCCESS))
    rows, cursor = await page_of(
        database, statement, col(AttemptRow.id), query, newest_first=query.task is None
    )
    texts = {
        scope: await _texts(log, database, scope, [*own])
        for scope, own in groupby(sorted(rows, key=_scope_of), _scope_of)
    }
    items = (AiLogItem(**row, **texts[_scope_of(row)].of(row)) for row in rows)
    return Page[AiLogItem](items=tuple(items), next=cursor)


def _scope_of(row: RowMapping) -> archive.Scope:
    return row["client"], row["task"]


async def _texts(
    log: Log, database: Database, scope: archive.Scope, rows: Sequence[RowMapping]
) -> _Texts:
    """A scope leaves the log only once it is archived, so the log is asked second."""
    texts, calls = _Texts(), {row["call"] for row in rows}
    async with database.transaction() as connection:
        archived = await archive.read(
            connection, scope, lambda e: e.lane in calls and e.type != LlmRequested.type
        )
    for each in archived:
        texts.add(Envelope.model_validate_json(each.event))
    for call in {row["call"] for row in rows if not texts.has(row)}:
        with suppress(Retired):
            async for entry in log.read(subjects.events(*scope, call)):
                texts.add(await log.envelope(entry))
    return texts
