"""The webhooks' deliveries that no receiver has taken yet, as `WEBHOOK.CLIENT.SCOPE.ID`.

They are copies, so they outlast their events' time in the log.
"""

from datetime import UTC, datetime

from shunter.bus import streams
from shunter.bus.buckets import KvEntry
from shunter.bus.documents import Documents
from shunter.bus.log import Log
from shunter_schemas import Page, Paged, WebhookDelivery

NOTIFICATION_PREFIX = "ntf_"


class Outgoing(WebhookDelivery):
    body: str
    since: datetime
    """When the present round of attempts began."""
    approval: str | None = None
    """The request that it tells of. Once that is decided, it is not sent."""
    reached: tuple[str, ...] = ()
    """The digests of the URLs that have taken a notification."""

    @property
    def view(self) -> WebhookDelivery:
        return WebhookDelivery(**dict(self))


class Outbox:
    def __init__(self, log: Log) -> None:
        self._documents = Documents(log, streams.WEBHOOKS)

    async def add(self, scope: str, outgoing: Outgoing) -> None:
        key = f"{outgoing.webhook}.{outgoing.client}.{scope}.{outgoing.id}"
        await self._documents.replace(KvEntry(key, 0, b""), outgoing)

    async def get(self, key: str) -> tuple[KvEntry, Outgoing | None]:
        return await self._documents.read(key, Outgoing)

    async def change(self, stored: KvEntry, outgoing: Outgoing, **changes: object) -> bool:
        """False if it has changed since it was read."""
        return await self._documents.replace(stored, outgoing.model_copy(update=changes))

    async def remove(self, key: str) -> None:
        await self._documents.purge(key)

    async def erase(self, client: str, scope: str = "*") -> None:
        await self._documents.purge(f"*.{client}.{scope}.*")

    async def written_after(self, revision: int) -> list[KvEntry]:
        return await self._documents.bucket.changes(">", revision)

    async def page(self, webhook: str, client: str, paged: Paged) -> Page[WebhookDelivery]:
        """The most recently tried first. Either name may be `*`."""
        pattern, before = f"{webhook}.{client}.>", int(paged.cursor) if paged.cursor else None
        found = await self._documents.bucket.newest(pattern, paged.limit + 1, before)
        items = [await self._documents.parse(s, WebhookDelivery) for s in found[: paged.limit]]
        cursor = str(found[paged.limit - 1].revision) if len(found) > paged.limit else None
        return Page[WebhookDelivery](items=tuple(items), next=cursor)

    async def resend(self, webhook: str, client: str, id: str) -> WebhookDelivery | None:
        while True:
            stored, outgoing = await self.get(f"{webhook}.{client}.*.{id}")
            if outgoing is None:
                return None
            now = datetime.now(UTC)
            if await self.change(stored, outgoing, next_at=now, since=now):
                return outgoing.view.model_copy(update={"next_at": now})
