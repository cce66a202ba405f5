"""The interface between the consumer loop and a handler."""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime

from shunter.bus.log import Entry
from shunter_schemas import Failure


@dataclass(frozen=True, slots=True)
class Delivery(Entry):
    count: int
    """1 for the first delivery of the message."""
    stored_at: datetime


class RetryLater(Exception):
    """Hand the message back, to come again after `seconds`. This is no failure."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Superseded(Exception):
    """Another replica has the message. Any acknowledgement from this one would count for it."""


class Handler(ABC):
    @abstractmethod
    async def handle(self, delivery: Delivery) -> None:
        """Act on the message; it is acknowledged on return. Must be safe to repeat."""

    @abstractmethod
    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        """The message became a dead letter. Tell whoever waits for it."""

    def must_finish(self, task: asyncio.Task[None]) -> bool:
        """Whether handing this work back would leave its outcome unknown."""
        return False

    async def available(self) -> bool:
        """Whether what the handler needs is up. While it isn't, nothing is fetched."""
        return True
