"""Sends a request to a model, or to the agent if it names that."""

from fastapi import Request, Response

from shunter.protocols.api import Api
from shunter_schemas import Json

from ..adapters import as_model
from ..adapters.agent import Agent
from .calls import Caller
from .relay import Relay


async def dispatch(
    caller: Caller,
    request: Request,
    api: Api,
    body: Json,
    on_success: as_model.OnSuccess | None = None,
) -> Response:
    if not (caller.who and as_model.is_agent(caller.link, body.get("model"))):
        return Relay(caller, api, body, on_success)
    agent = Agent.of(request, caller.who, caller.link)
    fields = {"project": caller.project, "priority": caller.priority}
    return await as_model.reply(agent, request, api, body, fields, on_success)
