"""Tells people, through Apprise, of requests that wait and of background tasks that have ended."""

import asyncio
import logging

from shunter.base.digests import digest
from shunter.base.errors import SetupError
from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.config.notify import Recipient
from shunter.config.root import Config
from shunter.engine.consumer import Queue
from shunter.engine.handler import Delivery, Handler
from shunter.engine.journal import require_known
from shunter.stores.notifications import Notification, notify
from shunter_schemas import (
    PLAN,
    ApprovalRequested,
    Envelope,
    Failure,
    TaskCancelled,
    TaskClosed,
    TaskCompleted,
    TaskFailed,
    TaskSubmitted,
)

_ENDINGS = {
    TaskCompleted.type: "is done",
    TaskFailed.type: "has failed",
    TaskCancelled.type: "was cancelled",
}
QUEUE = Queue(
    f"{subjects.WEBHOOK_PREFIX}notifications",
    subjects.LOG,
    tuple(subjects.events(type=type) for type in (ApprovalRequested.type, *_ENDINGS)),
    from_now=True,
)
_LONGEST_REQUEST = 200


class NotificationCollector(Handler):
    def __init__(self, log: Log, config: Config) -> None:
        self._log = log
        self._config = config

    async def handle(self, delivery: Delivery) -> None:
        envelope, notification = require_known(await self._log.envelope(delivery)), None
        if isinstance(envelope.data, ApprovalRequested):
            notification = _of_request(envelope, envelope.data)
        elif isinstance(envelope.data, TaskClosed):
            notification = await self._of_ending(envelope, envelope.data)
        if notification:
            await notify(self._log, self._config, notification)

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        """It is among the dead letters."""

    async def _of_ending(self, envelope: Envelope, closed: TaskClosed) -> Notification | None:
        client, id = envelope.client, envelope.subject
        first = await self._log.first(subjects.events(client, id, PLAN.lane, TaskSubmitted.type))
        task = (await self._log.envelope(first)).data if first else None
        if not isinstance(task, TaskSubmitted) or not (
            task.schedule or task.priority == "background"
        ):
            return None
        what = f'The task of schedule "{task.schedule}"' if task.schedule else "A background task"
        ending = _ENDINGS[envelope.type]
        if isinstance(closed, TaskCompleted) and closed.not_done:
            ending = "has ended, but not all of it was done"
        outcome = closed.failure.message if isinstance(closed, TaskFailed) else closed.answer
        text = f"{task.text[:_LONGEST_REQUEST]}\n\n{outcome}".strip()
        sentence = f"{what} {ending}."
        return Notification("tasks", client, id, envelope.type, sentence, f"tasks/{id}", text)


def _of_request(envelope: Envelope, request: ApprovalRequested) -> Notification:
    wants = (
        "has a question for you" if request.action_type == "question" else "waits for your approval"
    )
    return Notification(
        "requests",
        envelope.client,
        envelope.subject,
        envelope.type,
        f"A task {wants}.",
        f"approvals/{request.id}",
        request.description,
        approval=request.id,
    )


class Notifier:
    """Sends to one recipient's services."""

    def __init__(self, client: str | None, recipient: Recipient) -> None:
        import apprise  # Few systems need it, and it has over a hundred plugins.

        logging.getLogger("apprise").disabled = True  # Its messages may quote a URL's token.
        key = f"notify.per_client.{client}" if client else "notify"
        if recipient.urls_env and len(recipient.all_urls) == len(recipient.urls):
            raise SetupError(f"{key} takes its URLs from {recipient.urls_env}, which is not set.")
        self._services = {}
        for number, url in enumerate(recipient.all_urls, 1):
            service = apprise.Apprise(
                asset=apprise.AppriseAsset(app_id="Shunter", async_mode=False)
            )
            if not service.add(url):
                raise SetupError(f"{key}: Apprise can't use URL number {number}. Check its form.")
            self._services[digest(url)] = url.partition(":")[0], service

    async def send(self, body: str, reached: tuple[str, ...]) -> tuple[tuple[str, ...], str | None]:
        """Gives the services that have it now, and the cause if one has not."""
        left = {id: each for id, each in self._services.items() if id not in reached}
        sending = (
            asyncio.to_thread(service.notify, body, "Shunter", body_format="text")
            for _, service in left.values()
        )
        taken = dict(zip(left, await asyncio.gather(*sending), strict=True))
        failed = sorted({left[id][0] for id, is_taken in taken.items() if not is_taken})
        error = f"It was not taken by {' and '.join(failed)}" if failed else None
        return (*reached, *(id for id, is_taken in taken.items() if is_taken)), error
