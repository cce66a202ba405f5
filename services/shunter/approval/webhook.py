"""Tells an outside service that something waits. It follows the Standard Webhooks scheme."""

import base64
import hashlib
import hmac
import json
import time
from datetime import UTC, datetime, timedelta

import httpx2
import structlog

from shunter.base.errors import SetupError
from shunter.bus.log import Log
from shunter.config.tools import Webhook
from shunter.engine.handler import Delivery, Handler, RetryLater
from shunter.engine.journal import require_known
from shunter_schemas import ApprovalNoted, ApprovalRequested, Failure

from .index import Index

_SENT = {"id", "action_type", "risk", "reversible", "description", "impact", "deadline"}
_STALE = timedelta(days=1)
_LONGEST_PAUSE = 600

logger = structlog.get_logger()


class Notifier(Handler):
    def __init__(self, log: Log, index: Index, webhook: Webhook, http: httpx2.AsyncClient) -> None:
        self._log = log
        self._index = index
        self._url = webhook.url
        self._key = _key_of(webhook)
        self._http = http

    async def handle(self, delivery: Delivery) -> None:
        if datetime.now(UTC) - delivery.stored_at > _STALE:
            return
        envelope = require_known(await self._log.envelope(delivery))
        event = envelope.data
        assert isinstance(event, ApprovalRequested | ApprovalNoted)
        approval = await self._index.get(envelope.client, event.id)
        if approval is None or approval.decision:
            return
        data = event.model_dump(mode="json", include=_SENT)
        data |= {"client": envelope.client, "task": envelope.subject}
        body = json.dumps(
            {"type": event.type, "timestamp": envelope.time.isoformat(), "data": data}
        )
        # The scheme joins the id to the rest with dots, so the id has none.
        id = f"msg_{hashlib.sha256(envelope.id.encode()).hexdigest()[:32]}"
        try:
            response = await self._http.post(self._url, content=body, headers=self._sign(id, body))
            problem = None if response.is_success else f"HTTP {response.status_code}"
        except httpx2.HTTPError as error:
            problem = type(error).__name__  # Its text may hold the URL, which may hold a token.
        if problem:
            logger.warning("webhook.failed", approval=event.id, error=problem)
            raise RetryLater(min(2 ** min(delivery.count - 1, 16), _LONGEST_PAUSE))

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        """The request can still be found in the list."""

    def _sign(self, id: str, body: str) -> dict[str, str]:
        now = str(int(time.time()))
        digest = hmac.digest(self._key, f"{id}.{now}.{body}".encode(), "sha256")
        return {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
        }


def _key_of(webhook: Webhook) -> bytes:
    if not webhook.secret.startswith("whsec_"):
        return webhook.secret.encode()
    try:
        return base64.b64decode(webhook.secret.removeprefix("whsec_") + "==")
    except ValueError:
        raise SetupError(f"{webhook.secret_env} must hold base64 after whsec_.") from None
