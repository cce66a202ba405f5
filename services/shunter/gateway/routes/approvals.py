"""Routes for approvals."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query, Request

from shunter.base.parsing import parse_as
from shunter.bus.queries import ask
from shunter.config.settings import CLOUD_CONSENT, Scope
from shunter.view.outcomes import decided
from shunter_schemas import (
    Answer,
    ApprovalFilter,
    ApprovalView,
    DecideApproval,
    ListApprovals,
    Page,
)

from ..auth.identity import Client, Who
from ..auth.rights import Identity
from ..context import Bus, GatewayContext, body_of, json_body
from . import settings

router = APIRouter()

ApprovalId = Annotated[str, Path(max_length=100)]


@router.get("/approvals")
async def list_approvals(
    client: Client, bus: Bus, which: Annotated[ApprovalFilter, Query()]
) -> Page[ApprovalView]:
    """Requests and notes: the pending ones oldest first, and otherwise newest first."""
    return await ask(bus.log.nc, ListApprovals(client=client, **dict(which)))


@router.get("/approvals/{id}")
async def get_approval(client: Client, bus: Bus, id: ApprovalId) -> ApprovalView:
    """A request, and who decided it."""
    for approval in (await ask(bus.log.nc, ListApprovals(client=client, id=id))).items:
        return approval
    raise _no_such_approval(id)


@router.post("/approvals/{id}", openapi_extra=body_of(Answer))
async def decide(who: Who, bus: Bus, id: ApprovalId, request: Request) -> ApprovalView:
    """Answer a request. The first valid answer gets 200, and any later one 409."""
    answer = parse_as(Answer, await json_body(request), '{"decision": "approve"}')
    return await answer_with(who, bus, id, answer)


async def answer_with(who: Identity, bus: GatewayContext, id: str, answer: Answer) -> ApprovalView:
    answer = answer.model_copy(update={"approver": who.approver(answer.approver)})
    spending_barred = answer.decision != "reject" and not who.may_allow_spending
    if spending_barred and (await get_approval(who.client, bus, id)).action_type == "cloud_spend":
        fix = "Reject it, or have it approved with a key that has allow_spending."
        raise HTTPException(403, f"This key may not add to its client's budget. {fix}")
    reply = await ask(bus.log.nc, DecideApproval(client=who.client, id=id, answer=answer))
    if (approval := reply.approval) is None:
        raise _no_such_approval(id)
    if reply.verdict == "invalid":
        raise HTTPException(422, reply.problem)
    if reply.verdict == "too_late" and approval.decision:
        raise HTTPException(409, f"This request was already {decided(approval.decision)}.")
    if reply.verdict == "too_late":
        raise HTTPException(409, "This is a note, and needs no answer.")
    if answer.always:
        scope = Scope(who.client, approval.details["project"])
        consent = {CLOUD_CONSENT: "given" if answer.decision == "approve" else "refused"}
        await settings.store(bus, scope, consent, who.label)
    return approval


def _no_such_approval(id: str) -> HTTPException:
    return HTTPException(404, f'There is no approval "{id}".')
