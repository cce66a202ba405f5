"""The inbox of approvals, its badge, and answers to them."""

import asyncio
from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Annotated, Any, cast

from fastapi import APIRouter, HTTPException, Response

from shunter.base.digests import digest
from shunter.base.errors import Invalid
from shunter.base.parsing import parse_as
from shunter.base.text import parse_json
from shunter.bus.queries import request_timeout
from shunter.view.arguments import fields_of
from shunter.view.outcomes import outcome
from shunter_schemas import Answer, ApprovalFilter, ApprovalView, Json, Paged, TurnView

from ..routes.approvals import ApprovalId, answer_with, get_approval, list_approvals
from .page_context import PageContext, filled_in, requires

router = APIRouter()

_A_PAGE = 50
_MOST_COUNTED = 99
_TURNS = 10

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
    """One request's page. While it waits, that shows the conversation that led to it."""
    approval, turns = await get_approval(ctx.client, ctx.bus, id), tuple[TurnView, ...]()
    if approval.conversation and approval.state == "pending":
        admission = ctx.bus.admission
        async with request_timeout():
            if record := await admission.turn_taking.current(ctx.client, approval.conversation):
                latest = Paged(cursor=str(max(record.head.turns - _TURNS, 0)), limit=_TURNS)
                turns = (await admission.conversations.turns(record, latest)).items
    return ctx.page("one_approval.html", approval=approval, turns=turns)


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
            raise Invalid(f"Your edit can't run. {refusal.detail}") from None
        raise
    return {"said": f"It is {outcome(approval)}."}


def _answer_in(form: dict[str, str], request: ApprovalView) -> Json:
    """The form has the fields of every answer. The button says which is meant."""
    decision, instruction = form.get("decision"), filled_in(form, "instruction")
    if decision == "reject":
        return {"decision": decision, **filled_in(form, "reason", "always")}
    if filled_in(form, "reason"):
        raise Invalid.at_fields({"reason": "press Reject, or clear this for another answer."})
    if decision == "send_back" and instruction:
        return {"decision": "edit", **instruction}
    if decision == "send_back":
        raise Invalid.at_fields({"instruction": "say what to change."})
    if instruction:
        raise Invalid.at_fields({"instruction": "send this back, or clear it before you approve."})
    answer = {"decision": decision, **filled_in(form, "answer", "for_task", "always")}
    asked = request.details.get("arguments", {})
    if digest(edited := _edited(asked, form)) != digest(asked):
        return answer | {"decision": "edit", "arguments": edited}
    return answer


def _edited(asked: Json, form: dict[str, str]) -> Json:
    """The form has only the fields that were changed, so the others stay exactly as they were."""
    arguments = deepcopy(asked)
    for number, field in enumerate(fields_of(asked)):
        if (text := form.get(name := f"argument-{number}")) is not None:
            holder = reduce(getitem, field.path[:-1], cast(Any, arguments))
            if field.is_text and "\r\n" in field.value:  # A text box drops each CR.
                text = text.replace("\n", "\r\n")
            holder[field.path[-1]] = text if field.is_text else _json(name, text)
    more = _json("more", form.get("more", "").strip() or "{}")
    if not isinstance(more, dict):
        raise Invalid.at_fields({"more": 'write an object, such as {"cc": "ann"}.'})
    return {k: v for k, v in (arguments | more).items() if more.get(k, "") is not None}


def _json(field: str, text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError:
        examples = '5, true, "a text" or ["a", "list"]'
        raise Invalid.at_fields({field: f"write it as JSON, such as {examples}."}) from None
