"""Turns an HTTP request into a model call, for every protocol."""

import uuid
from dataclasses import dataclass

from fastapi import Request
from pydantic import Field

from shunter.base.errors import Forbidden, Malformed
from shunter.base.json_schema import self_contained
from shunter.base.parsing import parse_as
from shunter.bus import subjects
from shunter.bus.queries import request_timeout
from shunter.calling.pending_call import PendingCall
from shunter.calling.upload import Upload
from shunter.config.models import TIERS, seconds_of
from shunter.protocols.api import Api
from shunter.protocols.ollama import action_of, load_options_of
from shunter.stores import job_tokens
from shunter_schemas import (
    BatchLine,
    Chat,
    CodingStarted,
    Id,
    Json,
    LlmRequested,
    Model,
    OutsideCall,
    Principal,
    Priority,
    Route,
)

from ..auth.identity import identify, listener_of, token_in, unauthorised
from ..auth.rights import Identity
from ..context import GatewayContext, context_of

AUTO = "auto"

_PASSED_ON = ("anthropic-beta", "anthropic-version")
_LONGEST_NAME = 350
_NO_CHAT = Chat(messages=())


@dataclass(frozen=True)
class Caller:
    link: GatewayContext
    client: str
    priority: Priority
    agent: str
    project: str | None
    traceparent: str | None
    headers: dict[str, str]
    principal: Principal | None = None
    job: tuple[str, CodingStarted] | None = None
    """The task and the attempt of a coding agent, to which its calls belong."""
    textless: bool = False
    who: Identity | None = None
    """The caller's identity, which a coding agent doesn't have."""
    context: int | None = None
    peer: tuple[str, int] | None = None
    batch: BatchLine | None = None

    def call(self, api: Api, body: Json, upload: Upload | None) -> PendingCall:
        lane, request = self._lane_and_request(api, body)
        return PendingCall(self.link, lane, request, api, body, upload, self.traceparent)

    def _lane_and_request(self, api: Api, body: Json) -> tuple[subjects.LaneId, LlmRequested]:
        """The request has no chat yet, as a direct call's worker reads that from the body."""
        id, action = uuid.uuid4().hex, action_of(api, body)
        scope, (lane, call), job = subjects.CALL_PREFIX + id, subjects.CALL_LANES, None
        if self.job:
            if action not in ("chat", "complete"):
                raise Forbidden("A coding job's token is for chat alone.")
            scope, job = self.job
            call = job_tokens.calls_of(job.job, job.attempt) + id[:12]
            lane = f"{call}-caller"
        request = LlmRequested(
            call=call,
            reply_to=Route(lane=lane, queue=subjects.NOBODY),
            job=job.job if job else None,
            action=action,
            chat=_NO_CHAT,
            priority=self.priority,
            model=job.model if job else self._model(api, body),
            project=self.project,
            agent=self.agent,
            outside=OutsideCall(
                id=id,
                api=api.path,
                gateway=self.link.callers.subject,
                caller=self.principal,
                headers=self.headers,
                textless=self.textless,
                peer=self.peer if self.link.config.programs else None,
                batch=self.batch,
                **self._for_ollama(api, body),
            ),
        )
        return subjects.LaneId(self.client, scope, lane), request

    def _for_ollama(self, api: Api, body: Json) -> Json:
        """The queue needs these before the call's turn, when the worker fetches its body."""
        options = {"num_ctx": self.context} if self.context else {}
        if api.dialect.protocol != "ollama":
            return {"load_options": options}
        kept = seconds_of(body.get("keep_alive"))
        return {"load_options": options | load_options_of(body), "keep_seconds": kept}

    def _model(self, api: Api, body: Json) -> str | None:
        """The model that the call names, or None to have it routed."""
        name = body.get("model")
        if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME):
            raise Malformed("model: name one. `GET /v1/models` lists them.")
        bare = name.removesuffix(":latest")
        if bare in self.link.config.models or bare not in (AUTO, *TIERS):
            return name
        if not api.generates:
            raise Malformed(f"model: name one model, as only a chat can go to {bare}.")
        return None if bare == AUTO else bare


class _Headers(Model):
    """Shunter's own request headers, by their names in lower case."""

    priority: Priority | None = Field(None, alias="x-shunter-priority")
    client: Id | None = Field(
        None,
        alias="x-shunter-client",
        description="The client that a service key, or the admin token, acts for.",
    )
    agent: Id = Field("api", alias="x-shunter-agent", description="Whom the cost is booked to.")
    project: Id | None = Field(None, alias="x-shunter-project")
    context: int | None = Field(
        None,
        alias="x-shunter-context",
        ge=1,
        lt=2**31,
        description="Ollama's `num_ctx`, in any protocol.",
    )
    traceparent: str | None = None


def _described_headers() -> Json:
    schemas = self_contained(_Headers.model_json_schema())["properties"]
    parameters = [{"name": k, "in": "header", "schema": schema} for k, schema in schemas.items()]
    return {"parameters": parameters, "security": [{"HTTPBearer": []}]}


HEADERS = _described_headers()
"""The headers, for OpenAPI. `caller_of` reads them itself, which is far quicker than FastAPI."""


async def caller_of(request: Request) -> Caller:
    given = dict(request.headers.items())
    passed_on = {name: given[name] for name in _PASSED_ON if name in given}
    own, token = parse_as(_Headers, given), token_in(given)
    if not listener_of(request) and (job := job_tokens.job_of(token)):
        return await _agent(await context_of(request), job, token, passed_on)
    who, bus = await identify(request, token, own.client), await context_of(request)
    async with request_timeout():
        await bus.admission.check_names(who.client, own.project)
        settings = await bus.admission.settings.of(who.client, own.project)
    keeps_text = settings.log_call_text and (who.key is None or who.key.log_call_text)
    return Caller(
        link=bus,
        client=who.client,
        priority=who.at_most(own.priority or "foreground"),
        agent=own.agent,
        project=own.project,
        traceparent=own.traceparent,
        headers=passed_on,
        principal=who.principal,
        textless=not keeps_text,
        who=who,
        context=own.context,
        peer=request.scope.get("client"),
    )


async def _agent(
    bus: GatewayContext, job: subjects.LaneId, token: str, headers: dict[str, str]
) -> Caller:
    """A coding agent as a caller.

    It gets its job's priority, project and model, whatever it asks.
    """
    async with request_timeout():
        claim = await job_tokens.claim_for(bus.log, job, token)
    if claim is None or not isinstance(attempt := claim.data, CodingStarted):
        raise unauthorised()
    whose = (attempt.priority, attempt.agent, attempt.project)
    return Caller(bus, job.client, *whose, claim.traceparent, headers, job=(job.scope, attempt))
