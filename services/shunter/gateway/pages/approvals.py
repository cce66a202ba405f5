"""The inbox of approvals, its badge, and answers to them."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, HTTPException, Response

from shunter.base.digests import digest
from shunter.base.errors import Invalid
from shunter.base.parsing import parse_as
from shunter.base.text import parse_json
from shunter_schemas import Answer, ApprovalFilter, ApprovalView, Json

from ..routes.approvals import ApprovalId, answer_with, get_approval, list_approvals
from .page_context import PageContext, requires

router = APIRouter()

_A_PAGE = 50
_MOST_COUNTED = 99

Reader = Annotated[PageContext, requires("GET /v1/approvals")]


@router.get("/approvals")
async def inbox(ctx: Reader) -> Response:
    waiting = ctx.filters(ApprovalFilter, limit=_A_PAGE, state="pending")
    latest = ApprovalFilter(limit=_A_PAGE)
    pending, recent = await asyncio.gather(
        *(list_approvals(ctx.client, ctx.bus, which) for which in (waiting, latest))
    )
    decided = [approval for approval in recent.items if approval.state != "pending"]
    return ctx.page("approvals.html", pending=pending, decided=decided)


@router.get("/approvals/{id}")
async def one_request(
    ctx: Annotated[PageContext, requires("GET /v1/approvals/{id}")], id: ApprovalId
) -> Response:
    return ctx.page("one_approval.html", approval=await get_approval(ctx.client, ctx.bus, id))


@router.get("/badge")
async def badge(ctx: Reader) -> Response:
    which = ApprovalFilter(state="pending", limit=_MOST_COUNTED)
    pending = await list_approvals(ctx.client, ctx.bus, which)
    return ctx.page("badge.html", count=len(pending.items), more=pending.next is not None)


@router.post("/approvals/{id}")
async def decide(
    ctx: Annotated[PageContext, requires("POST /v1/approvals/{id}")], id: ApprovalId
) -> Json:
    form = await ctx.form()
    fields = _answer_in(form, await get_approval(ctx.client, ctx.bus, id))
    try:
        approval = await answer_with(ctx.who, ctx.bus, id, parse_as(Answer, fields))
    except HTTPException as refusal:
        if refusal.status_code == 422 and "arguments" in fields:
            raise Invalid.at_fields({"arguments": refusal.detail}) from None
        raise
    return {"said": f"It is {approval.state}."}


def _answer_in(form: dict[str, str], request: ApprovalView) -> Json:
    """The form has the fields of every answer. The button says which is meant."""

    def filled_in(*names: str) -> Json:
        return {name: form[name] for name in names if form.get(name, "").strip()}

    decision, instruction = form.get("decision"), filled_in("instruction")
    if decision == "reject":
        return {"decision": decision, **filled_in("reason", "always")}
    if decision == "send_back" and instruction:
        return {"decision": "edit", **instruction}
    if decision == "send_back":
        raise Invalid.at_fields({"instruction": "say what to change."})
    if instruction:
        raise Invalid.at_fields({"instruction": "send this back, or clear it before you approve."})
    answer = {"decision": decision, **filled_in("answer", "for_task", "always")}
    if "arguments" in form:
        edited = _arguments(form["arguments"])
        if digest(edited) != digest(request.details.get("arguments")):
            return answer | {"decision": "edit", "arguments": edited}
    return answer


def _arguments(text: str) -> Json:
    try:
        arguments = parse_json(text)
    except ValueError as error:
        raise Invalid.at_fields({"arguments": f"this is not usable JSON: {error}."}) from None
    if not isinstance(arguments, dict):
        raise Invalid.at_fields({"arguments": "they must be a JSON object."})
    return arguments
