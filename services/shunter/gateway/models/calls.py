"""Turns an HTTP request into a model call, for every protocol."""

import uuid
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Header, Request
from jsonschema import Draft202012Validator, SchemaError
from pydantic import BaseModel, Field, ValidationError

from shunter.base.errors import Forbidden, Malformed, NotFound, suggest
from shunter.bus import subjects
from shunter.config.models import TIERS, ollama_name
from shunter.config.root import Config
from shunter.stores import job_tokens
from shunter.stores.settings_store import SettingsStore
from shunter_schemas import (
    Chat,
    CodingStarted,
    Embedding,
    Id,
    Json,
    LlmRequested,
    Message,
    Priority,
    ReplySchema,
    Route,
    ToolSpec,
)

from ..auth.identity import ForClient, Token, identify, unauthorised
from ..context import GatewayContext, context_of, json_body, request_timeout

AUTO = "auto"

Body = TypeVar("Body", bound=BaseModel)
Int32 = Annotated[int, Field(gt=-(2**31), lt=2**31)]
Positive = Annotated[Int32, Field(ge=1)]


class Function(BaseModel):
    name: Annotated[str, Field(min_length=1)]
    description: str | None = None
    parameters: Json | None = None


class Tool(BaseModel):
    function: Function

    @property
    def spec(self) -> ToolSpec:
        name, description, parameters = dict(self.function).values()
        parameters = parameters or {"type": "object", "properties": {}}
        _check_schema(f'The schema of tool "{name}"', parameters)
        return ToolSpec(name=name, description=description or "", parameters=parameters)


@dataclass(frozen=True)
class Caller:
    link: GatewayContext
    client: str
    priority: Priority
    agent: str
    project: str | None
    traceparent: str | None
    scope: str = field(default_factory=lambda: f"_call-{uuid.uuid4().hex}")
    attempt: CodingStarted | None = None
    """Set for a coding agent, whose calls belong to its task and go to its job's model."""

    def request(self, model: str, chat: Chat) -> LlmRequested:
        call, lane = "call", "caller"
        if job := self.attempt:
            call = job_tokens.calls_of(job.job, job.attempt) + uuid.uuid4().hex[:12]
            lane = f"{call}-caller"
        return LlmRequested(
            call=call,
            reply_to=Route(lane=lane, queue=subjects.NOBODY),
            job=job.job if job else None,
            action="embed" if chat.embedding else "chat",
            chat=chat,
            priority=self.priority,
            model=job.model if job else resolve(self.link.config, model),
            project=self.project,
            agent=self.agent,
            gateway=self.link.callers.subject,
        )

    def embedding(self, model: str, texts: str | list[str], how: Embedding) -> LlmRequested:
        if self.attempt:
            raise Forbidden("A coding job's token is for chat alone.")
        texts = [texts] if isinstance(texts, str) else texts
        chat = Chat(messages=tuple(Message(role="user", content=t) for t in texts), embedding=how)
        request = self.request(model, chat)
        if request.model not in self.link.config.models:
            raise Malformed("model: name one model, as the vectors of two can't be compared.")
        return request


async def _caller(
    request: Request,
    token: Token,
    x_shunter_priority: Annotated[Priority | None, Header()] = None,
    x_shunter_client: ForClient = None,
    x_shunter_agent: Annotated[Id, Header(description="Whom the cost is booked to.")] = "api",
    x_shunter_project: Annotated[Id | None, Header()] = None,
    traceparent: Annotated[str | None, Header()] = None,
) -> Caller:
    if job := job_tokens.job_of(token):
        return await _agent(await context_of(request), job, token)
    who, bus = await identify(request, token, x_shunter_client), await context_of(request)
    async with request_timeout():
        await bus.admission.check_names(who.client, x_shunter_project)
    priority = who.at_most(x_shunter_priority or "foreground")
    return Caller(bus, who.client, priority, x_shunter_agent, x_shunter_project, traceparent)


async def _agent(bus: GatewayContext, job: subjects.LaneId, token: str) -> Caller:
    """Its priority, its project and its model are the job's, whatever it asks for."""
    async with request_timeout():
        claim = await job_tokens.claim_for(bus.log, job, token)
    if claim is None or not isinstance(attempt := claim.data, CodingStarted):
        raise unauthorised()
    whose = (attempt.priority, attempt.agent, attempt.project)
    return Caller(bus, job.client, *whose, claim.traceparent, job.scope, attempt)


Calling = Annotated[Caller, Depends(_caller)]


async def names(bus: GatewayContext, client: str) -> list[str]:
    """The models, the tiers that are set for this client, and `auto`."""
    async with request_timeout():
        settings = await SettingsStore(bus.log.js, bus.config).of(client, None)
    return [*bus.config.models, *(tier for tier, model in settings.tiers if model), AUTO]


def resolve(config: Config, name: str) -> str | None:
    """A model's name in the config, or a tier; None to have the call routed."""
    for spelling in (name, name.removesuffix(":latest")):
        if spelling in config.models or spelling in TIERS:
            return spelling
        if spelling == AUTO:
            return None
    # A program that called the server itself knows the model by the server's name.
    served = {name, ollama_name(name)}
    found = [key for key, model in config.models.items() if model.served_name in served]
    if not found:
        known = suggest(name[:200], [*config.models, *TIERS, AUTO])
        raise NotFound(f'There is no model "{name[:200]}". {known}')
    return max(found, key=lambda key: config.models[key].context or 0)


async def parse(request: Request, shape: type[Body]) -> Body:
    try:
        return shape.model_validate(await json_body(request))
    except ValidationError as error:
        causes = (
            f"{'.'.join(map(str, problem['loc'])) or 'body'}: "
            f"{problem['msg'].removeprefix('Value error, ')}."
            for problem in error.errors()[:5]
        )
        raise Malformed(" ".join(causes)) from None


def reply_schema(name: str, schema: Json) -> ReplySchema:
    _check_schema("The reply's schema", schema)
    return ReplySchema(name=name, json_schema=schema)


def unsupported(what: str) -> Any:
    """A validator for a field that would change the reply, and so can't just be ignored."""

    def refuse(value: Any) -> None:
        if value:
            raise ValueError(f"Shunter takes no {what}")

    return refuse


def _check_schema(what: str, schema: Json) -> None:
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise Malformed(f"{what} is not valid JSON Schema: {error.message[:300]}") from None
