"""Turns an HTTP request into a model call, for every protocol."""

import uuid
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Header, Request

from shunter.base.errors import Forbidden, Malformed
from shunter.bus import subjects
from shunter.config.models import TIERS
from shunter.protocols.api import Api
from shunter.protocols.ollama import action_of, is_no_time, load_options_of
from shunter.protocols.reading import for_the_log, read
from shunter.stores import job_tokens
from shunter_schemas import (
    Chat,
    CodingStarted,
    Id,
    Json,
    LlmRequested,
    OutsideCall,
    Principal,
    Priority,
    Route,
)

from ..auth.identity import ForClient, Token, identify, listener_of, unauthorised
from ..auth.rights import Identity
from ..context import GatewayContext, context_of, request_timeout

AUTO = "auto"

_PASSED_ON = ("anthropic-beta", "anthropic-version")
_LONGEST_NAME = 350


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
    """For a coding agent: its task, to which its calls belong, and its attempt."""
    textless: bool = False
    who: Identity | None = None
    """None for a coding agent."""
    context: int | None = None

    def lane_and_request(self, api: Api, body: Json) -> tuple[subjects.LaneId, LlmRequested]:
        id, action, reading = uuid.uuid4().hex, action_of(api, body), read(api.request, body)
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
            chat=Chat(messages=()) if self.textless else for_the_log(reading.chat),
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
                untranslatable=reading.problem,
                textless=self.textless,
                **self._for_ollama(api, body),
            ),
        )
        return subjects.LaneId(self.client, scope, lane), request

    def _for_ollama(self, api: Api, body: Json) -> Json:
        """The queue needs these before the call's turn, when the worker fetches its body."""
        options = {"num_ctx": self.context} if self.context else {}
        if api.dialect.protocol != "ollama":
            return {"load_options": options}
        keep_alive = body.get("keep_alive")
        unloads = None if keep_alive is None else is_no_time(keep_alive)
        return {"load_options": options | load_options_of(body), "unloads": unloads}

    def _model(self, api: Api, body: Json) -> str | None:
        """None to have the call routed."""
        name = body.get("model")
        if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME):
            raise Malformed("model: name one. `GET /v1/models` lists them.")
        bare = name.removesuffix(":latest")
        if bare in self.link.config.models or bare not in (AUTO, *TIERS):
            return name
        if not api.generates:
            raise Malformed(f"model: name one model, as only a chat can go to {bare}.")
        return None if bare == AUTO else bare


async def _caller(
    request: Request,
    token: Token,
    x_shunter_priority: Annotated[Priority | None, Header()] = None,
    x_shunter_client: ForClient = None,
    x_shunter_agent: Annotated[Id, Header(description="Whom the cost is booked to.")] = "api",
    x_shunter_project: Annotated[Id | None, Header()] = None,
    x_shunter_context: Annotated[
        int | None, Header(ge=1, lt=2**31, description="Ollama's `num_ctx`, in any protocol.")
    ] = None,
    traceparent: Annotated[str | None, Header()] = None,
) -> Caller:
    headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
    if not listener_of(request) and (job := job_tokens.job_of(token)):
        return await _agent(await context_of(request), job, token, headers)
    who, bus = await identify(request, token, x_shunter_client), await context_of(request)
    async with request_timeout():
        await bus.admission.check_names(who.client, x_shunter_project)
        settings = await bus.admission.settings.of(who.client, x_shunter_project)
    textless = not (settings.log_call_text and (who.key is None or who.key.log_call_text))
    whose = (who.at_most(x_shunter_priority or "foreground"), x_shunter_agent, x_shunter_project)
    return Caller(
        bus,
        who.client,
        *whose,
        traceparent,
        headers,
        who.principal,
        textless=textless,
        who=who,
        context=x_shunter_context,
    )


async def _agent(
    bus: GatewayContext, job: subjects.LaneId, token: str, headers: dict[str, str]
) -> Caller:
    """Its priority, its project and its model are the job's, whatever it asks for."""
    async with request_timeout():
        claim = await job_tokens.claim_for(bus.log, job, token)
    if claim is None or not isinstance(attempt := claim.data, CodingStarted):
        raise unauthorised()
    whose = (attempt.priority, attempt.agent, attempt.project)
    return Caller(bus, job.client, *whose, claim.traceparent, headers, job=(job.scope, attempt))


Calling = Annotated[Caller, Depends(_caller)]
