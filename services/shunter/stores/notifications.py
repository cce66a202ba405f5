"""Puts a notification in the webhooks' outbox, for each recipient that wants it."""

from dataclasses import dataclass
from datetime import UTC, datetime

from shunter.base.digests import digest
from shunter.bus.log import Log
from shunter.config.notify import Occasion
from shunter.config.root import DEFAULT_CLIENT, Config

from .outbox import NOTIFICATION_PREFIX, Outbox, Outgoing

_LONGEST_TEXT = 1000


@dataclass(frozen=True)
class Notification:
    occasion: Occasion
    client: str
    scope: str
    """The task or the batch that it is about."""
    type: str
    sentence: str
    """It has none of a task's own words."""
    page: str
    """The path of its page, below the client's."""
    text: str = ""
    """The task's own words, which only some recipients get."""
    approval: str | None = None


async def notify(log: Log, config: Config, notification: Notification) -> None:
    """This is safe to repeat, until the notification has been sent."""
    now, client = datetime.now(UTC), notification.client
    address = (config.public_url or config.endpoint or "").rstrip("/")
    for owner in (None, client):
        recipient = config.recipients.get(owner)
        if recipient is None or notification.occasion not in recipient.events:
            continue
        is_anothers = owner is None and client != DEFAULT_CLIENT
        lines = [f"{client}: {notification.sentence}" if is_anothers else notification.sentence]
        if address:  # It comes first, where no text can pass another link off as it.
            lines.append(f"{address}/ui/@{client}/{notification.page}")
        if recipient.include_text and notification.text:
            lines.append(notification.text[:_LONGEST_TEXT])
        same = client, notification.scope, notification.type, notification.approval, owner
        outgoing = Outgoing(
            id=NOTIFICATION_PREFIX + digest(*same),
            webhook="client" if owner else "system",
            client=client,
            task=None if notification.occasion == "batches" else notification.scope,
            type=notification.type,
            time=now,
            next_at=now,
            since=now,
            body="\n".join(lines),
            approval=notification.approval,
        )
        await Outbox(log).add(notification.scope, outgoing)
