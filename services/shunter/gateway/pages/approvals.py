"""The inbox of approvals, its badge, and answers to them."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, HTTPException, Response

from shunter.runtime.errors import Refused
from shunter.runtime.parsing import parse_as
from shunter.runtime.text import parse_json
from shunter_schemas import Answer, ApprovalFilter, Json

from ..approvals import ApprovalId, answer_with, list_approvals
from .visit import Visit, like

router = APIRouter()

_A_PAGE = 50
_MOST_COUNTED = 99

Reader = Annotated[Visit, like("GET /v1/approvals")]


@router.get("/approvals")
async def inbox(visit: Reader) -> Response:
    waiting = visit.filters(ApprovalFilter, limit=_A_PAGE, state="pending")
    latest = ApprovalFilter(limit=_A_PAGE)
    pending, recent = await asyncio.gather(
        *(list_approvals(visit.client, visit.bus, which) for which in (waiting, latest))
    )
    decided = [approval for approval in recent.items if approval.state != "pending"]
    return visit.page("approvals.html", pending=pending, decided=decided)


@router.get("/badge")
async def badge(visit: Reader) -> Response:
    which = ApprovalFilter(state="pending", limit=_MOST_COUNTED)
    pending = await list_approvals(visit.client, visit.bus, which)
    return visit.page("badge.html", count=len(pending.items), more=pending.next is not None)


@router.post("/approvals/{id}")
async def decide(visit: Annotated[Visit, like("POST /v1/approvals/{id}")], id: ApprovalId) -> Json:
    form = await visit.form()
    fields: Json = {name: form[name] for name in Answer.model_fields if name in form}
    fields.pop("approver", None)
    if not form.get("reason", "").strip():
        fields.pop("reason", None)
    if "arguments" in form:
        fields["arguments"] = _arguments(form["arguments"])
    try:
        approval = await answer_with(visit.who, visit.bus, id, parse_as(Answer, fields))
    except HTTPException as refusal:
        if refusal.status_code == 422 and "arguments" in form:
            raise Refused.at_fields({"arguments": refusal.detail}) from None
        raise
    return {"said": f"It is {approval.state}."}


def _arguments(text: str) -> Json:
    try:
        arguments = parse_json(text)
    except ValueError as error:
        raise Refused.at_fields({"arguments": f"this is not usable JSON: {error}."}) from None
    if not isinstance(arguments, dict):
        raise Refused.at_fields({"arguments": "they must be a JSON object."})
    return arguments
