"""Sends what is due in the outbox: notifications, and events signed as Standard Webhooks.

Every replica does. One claims an attempt by moving the delivery's time, so after a crash it simply
falls due again.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx2
import standardwebhooks
import structlog

from shunter.base.cancellation import stopping
from shunter.bus.log import Log
from shunter.config.root import Config
from shunter.stores.outbox import NOTIFICATION_PREFIX, Outbox, Outgoing

from ..index import Index
from .notifications import Notifier

_AT_ONCE = 4
"""For each receiver, so that one which hangs holds up no other."""
_LONGEST_PAUSE = 600
_KEPT = timedelta(days=30)

logger = structlog.get_logger()


class Sender:
    def __init__(self, log: Log, config: Config, index: Index, http: httpx2.AsyncClient) -> None:
        self._tuning = log.tuning
        self._receivers = config.receivers
        self._notifiers = {
            client: Notifier(client, each) for client, each in config.recipients.items()
        }
        self._index = index
        self._http = http
        self._outbox = Outbox(log)
        self._due: dict[str, datetime] = {}
        self._busy: Counter[tuple[str | None, bool]] = Counter()
        self._news = asyncio.Event()

    def wake(self) -> None:
        self._news.set()

    async def run(self) -> None:
        revision = 0
        async with asyncio.TaskGroup() as attempts:
            while not stopping():
                self._news.clear()
                now = datetime.now(UTC)
                for stored in await self._outbox.written_after(revision):
                    revision, self._due[stored.key] = stored.revision, now
                for key in [key for key, time in self._due.items() if time <= now]:
                    if self._busy[_receiver_of(key)] < _AT_ONCE:
                        self._busy[_receiver_of(key)] += 1
                        del self._due[key]
                        attempts.create_task(self._visit(key))
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._tuning.webhook_poll):
                        await self._news.wait()

    async def _visit(self, key: str) -> None:
        try:
            await self._attempt_if_due(key)
        except Exception:
            logger.exception("webhook.unsent", key=key)
            self._due[key] = _in(self._tuning.webhook_timeout)
        finally:
            self._busy[_receiver_of(key)] -= 1
            self.wake()

    async def _attempt_if_due(self, key: str) -> None:
        stored, outgoing = await self._outbox.get(key)
        if outgoing is None:
            return
        if (due := outgoing.next_at or outgoing.since + _KEPT) > datetime.now(UTC):
            self._due.setdefault(key, due)
        elif outgoing.next_at is None or await self._is_decided(outgoing):
            await self._outbox.remove(key)
        elif await self._outbox.change(
            stored, outgoing, next_at=_in(self._tuning.webhook_timeout + 1)
        ):
            client, is_notification = _receiver_of(key)
            if not is_notification:
                await self._note(key, await self._post(client, outgoing))
            elif notifier := self._notifiers.get(client):
                reached, error = await notifier.send(outgoing.body, outgoing.reached)
                await self._note(key, error, reached)
            else:
                await self._outbox.remove(key)

    async def _is_decided(self, outgoing: Outgoing) -> bool:
        if outgoing.approval is None:
            return False
        asked = await self._index.get(outgoing.client, outgoing.approval)
        return asked is None or asked.decision is not None

    async def _post(self, client: str | None, outgoing: Outgoing) -> str | None:
        """Gives the cause of a failure."""
        if (receiver := self._receivers.get(client)) is None:
            return "The config no longer has this webhook."
        now = datetime.now(UTC)
        signature = standardwebhooks.Webhook(receiver.key).sign(outgoing.id, now, outgoing.body)
        headers = {"content-type": "application/json", "webhook-id": outgoing.id}
        headers |= {"webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signature}
        post = self._http.stream("POST", str(receiver.url), content=outgoing.body, headers=headers)
        try:
            async with asyncio.timeout(self._tuning.webhook_timeout), post as response:
                return None if response.is_success else f"HTTP {response.status_code}"
        except TimeoutError:
            return f"No answer within {self._tuning.webhook_timeout:g} s"
        except httpx2.HTTPError as error:
            return type(error).__name__  # Its text may hold the URL, which may hold a token.

    async def _note(self, key: str, error: str | None, reached: tuple[str, ...] = ()) -> None:
        if error is None:
            return await self._outbox.remove(key)
        logger.warning("webhook.failed", key=key, error=error)
        stored, outgoing = await self._outbox.get(key)
        if outgoing:
            again = _in(min(2 ** min(outgoing.attempts, 16), _LONGEST_PAUSE))
            patient = again - outgoing.since <= timedelta(seconds=self._tuning.webhook_patience)
            failed = {"attempts": outgoing.attempts + 1, "error": error, "reached": reached}
            await self._outbox.change(
                stored, outgoing, **failed, next_at=again if patient else None
            )
        return None


def _receiver_of(key: str) -> tuple[str | None, bool]:
    """The client whose own table the delivery is for, and whether it is a notification."""
    webhook, client, _, id = key.split(".")
    return client if webhook == "client" else None, id.startswith(NOTIFICATION_PREFIX)


def _in(seconds: float) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=seconds)
