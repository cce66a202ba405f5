"""Webhooks that come in as triggers, and those that go out."""

from datetime import datetime
from typing import Literal

from .base import Model


class Triggered(Model):
    """The answer to a delivery at a trigger."""

    id: str | None = None
    """The task that it has started, now or when it first came."""
    ignored: str | None = None
    """Or why it starts none."""


class WebhookDelivery(Model):
    """An event that a webhook's receiver has not taken yet, or a notification that is unsent."""

    id: str
    """The same as in the header `webhook-id`. A notification's begins with `ntf_`."""
    webhook: Literal["system", "client"]
    """Whether it is for `[webhook]` itself, or for the client's own."""
    client: str
    task: str | None
    type: str
    time: datetime
    attempts: int = 0
    error: str | None = None
    """Why the latest attempt failed."""
    next_at: datetime | None
    """When it is tried again. None once Shunter has given up."""
