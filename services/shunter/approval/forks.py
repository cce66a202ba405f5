"""In a fork, what was settled in the recorded task is not asked again."""

from dataclasses import replace
from typing import Any

from shunter.bus.subjects import LaneId
from shunter.engine.decisions import Decisions, Machine
from shunter_schemas import ApprovalProposed, Envelope, Fork


class Rulings(Decisions):
    async def machine(self, id: LaneId, message: Envelope, fork: Fork | None) -> Machine[Any]:
        machine = await super().machine(id, message, fork)
        if fork is None or not isinstance(proposal := message.data, ApprovalProposed):
            return machine
        own = self._log.read(id.sibling(message.lane).subject(proposal.type, "*"))
        number = [(await self._log.envelope(entry)).id async for entry in own].index(message.id)
        ruling = (await self._forks.recording(id, fork)).ruling(number, proposal)
        return replace(machine, react=lambda *_: ruling) if ruling else machine
