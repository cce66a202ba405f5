"""Describes the bus as JSON Schema and AsyncAPI. Run it to write the files: see scripts/schemas."""

import json
import re
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from faststream.nats import NatsBroker
from faststream.specification import AsyncAPI
from pydantic import BaseModel, create_model

from shunter_schemas import (
    ASKS,
    EVENTS,
    ActionSubmission,
    DecomposeReply,
    Envelope,
    Event,
    Json,
    PlanReply,
    ReviewReply,
    Submission,
    TimerFired,
    TriageReply,
)
from shunter_schemas.bus_api import OPERATIONS

from . import subjects

_PARAMETERS = {
    "client": "Whose it is.",
    "scope": "A task's id, or a name that starts with `_`.",
    "lane": "The lane that wrote the event.",
    "queue": "Who must act on the event, or `all`.",
}


@cache
def envelope_of(event: type[Event]) -> type[BaseModel]:
    literal: Any = Literal
    return create_model(
        f"{event.__name__}Event",
        __base__=Envelope,
        __doc__=event.__doc__,
        type=literal[event.type],
        dataversion=literal[event.version],
        data=event,
    )


@cache
def asyncapi() -> Json:
    broker = NatsBroker()

    def receive(subject: str, title: str, body: type[BaseModel]) -> None:
        async def handler(message: Any) -> None: ...

        handler.__annotations__["message"] = body
        broker.subscriber(subject, title=title, description=body.__doc__)(handler)

    receive(subjects.submit("{client}"), "submit", Submission)
    receive(subjects.submit("{client}"), "submit-action", ActionSubmission)
    for operation, (request, _) in OPERATIONS.items():
        receive(subjects.api("{client}", operation), f"api.{operation}", request)
    for ask in ASKS:
        receive(ask.subject, ask.subject.removeprefix("shunter."), ask)
    for name, event in sorted(EVENTS.items()):
        if event is not TimerFired:
            subject = subjects.events("{client}", "{scope}", "{lane}", name, "{queue}")
            schema = envelope_of(event)
            broker.publisher(subject, title=name, description=event.__doc__, schema=schema)
    document = AsyncAPI(broker, title="Shunter", version=version("shunter"), schema_version="3.0.0")
    described: Json = document.to_specification().to_jsonable()
    for channel in described["channels"].values():
        if names := re.findall(r"\{(\w+)\}", channel["address"]):
            channel["parameters"] = {name: {"description": _PARAMETERS[name]} for name in names}
    return described


def documents() -> dict[str, str]:
    """Every generated file, by its path under schemas/json."""
    models: dict[str, type[BaseModel]] = {
        "submission": Submission,
        "action-submission": ActionSubmission,
        "replies/triage": TriageReply,
        "replies/decompose": DecomposeReply,
        "replies/plan": PlanReply,
        "replies/review": ReviewReply,
        **{f"events/{e.type}.v{e.version}": envelope_of(e) for e in EVENTS.values()},
        **{f"api/{name}": request for name, (request, _) in OPERATIONS.items()},
        **{f"api/{name}.reply": reply for name, (_, reply) in OPERATIONS.items()},
        **{f"requests/{ask.subject}": ask for ask in ASKS},
        **{f"requests/{ask.subject}.reply": ask.reply for ask in ASKS},
    }
    schemas = {name: model.model_json_schema() for name, model in models.items()}
    return {
        f"{name}.json": json.dumps(schema, indent=1, sort_keys=True, ensure_ascii=False) + "\n"
        for name, schema in {**schemas, "asyncapi": asyncapi()}.items()
    }


if __name__ == "__main__":
    for name, text in documents().items():
        path = Path(sys.argv[1], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
