"""Hears that a conversation's task was submitted or has closed, and moves the conversation on."""

from shunter.bus.log import Log
from shunter.engine.handler import Delivery, Handler
from shunter.engine.journal import require_known
from shunter.intake.turn_taking import TurnTaking
from shunter_schemas import Failure, TaskClosed, TaskSubmitted


class Turns(Handler):
    def __init__(self, log: Log, turn_taking: TurnTaking) -> None:
        self._log = log
        self._turn_taking = turn_taking

    async def handle(self, delivery: Delivery) -> None:
        message = require_known(await self._log.envelope(delivery))
        match message.data:
            case TaskSubmitted(conversation=str(id)):
                await self._turn_taking.arrived(message, id)
            case TaskClosed(conversation=str(id)):
                await self._turn_taking.advance(message.client, id)

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        """The planner hears the dead letter, and fails the task if that is still open."""
