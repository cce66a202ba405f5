"""Makes a tool of what a server or the config declares, as one caller may use it."""

import hashlib
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from shunter.runtime.config_tools import PLACEHOLDER, Source, ToolRule
from shunter.runtime.json_schema import without
from shunter_schemas import Json, ToolSpec, Traits

from ..tools import Caller, Result, Tool
from .artifacts import with_artifacts
from .cache import Cache

_LONGEST_NAME = 64  # OpenAI's and Gemini's limit. Their alphabet is the one below.


@dataclass(frozen=True)
class Declared:
    spec: ToolSpec
    hints: Traits
    idempotent: bool
    """Whether its server says so."""
    rule: ToolRule
    timeout: float
    cache: bool
    send: Callable[[Json], Awaitable[Result]]


def qualified(source: str, tool: str) -> str:
    """The name that a model knows a tool by."""
    name = f"{source}__{tool}"
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{plain[: _LONGEST_NAME - 7]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def overruled(hints: Traits, rule: ToolRule) -> Traits:
    said = rule.model_dump(include=set(Traits.model_fields), exclude_none=True)
    return hints.model_copy(update=said)


def as_tool(
    declared: Declared, name: str, source: Source, caller: Caller, cache: Cache | None
) -> Tool | None:
    """None if the tool needs a project, and the task has none."""
    schema, rule = declared.spec.parameters, declared.rule
    filled = _filled(source, schema, caller)
    if any(filled.get(name, "") is None for name in schema.get("required", ())):
        return None
    traits = overruled(declared.hints, rule).model_copy(update={"filled": filled})
    spec = declared.spec.model_copy(update={"parameters": without(schema, filled)})

    async def send(arguments: Json) -> Result:
        result = await declared.send(arguments)
        return with_artifacts(result, spec.name, arguments, changed=not traits.reads)

    async def run(arguments: Json) -> Result:
        if cache and not traits.reads:
            return await cache.change(name, send(arguments))
        if cache and (declared.cache if rule.cache is None else rule.cache):
            call = (caller.client, caller.project, spec.name, arguments)
            return await cache.read(name, call, source.cache_seconds, lambda: send(arguments))
        return await send(arguments)

    idempotent = declared.idempotent or traits.reads if rule.idempotent is None else rule.idempotent
    return Tool(spec, run, traits, idempotent, rule.timeout or declared.timeout)


def _filled(source: Source, schema: Json, caller: Caller) -> Json:
    """The system's arguments. None leaves one out, whatever the model sends."""
    facts = {
        "client": caller.client,
        "project": caller.project,
        "project_path": caller.project_path,
    }

    def value(name: str, template: str) -> str | None:
        known = all(facts[fact] for fact in PLACEHOLDER.findall(template))
        if known and name in schema.get("properties", {}):
            return PLACEHOLDER.sub(lambda found: str(facts[found[1]]), template)
        return None

    return {name: value(name, template) for name, template in source.filled.items()}
