"""Makes a tool of what a server or the config declares, as one caller may use it."""

import hashlib
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from shunter.base.digests import digest
from shunter.config.secrets import HIDDEN, secret_of
from shunter.config.tools import Source, ToolRule
from shunter.tool_calls.names import says_it_writes
from shunter_schemas import Json, ToolSpec, Traits

from ..base import Caller, Check, Result, Tool
from . import fill
from .artifacts import with_artifacts
from .cache import Cache

_LONGEST_NAME = 64  # OpenAI's and Gemini's limit. Their alphabet is the one below.


@dataclass(frozen=True)
class DeclaredTool:
    spec: ToolSpec
    hints: Traits
    target: str
    """Where its calls go, in words."""
    address: object
    """The whole address of the tool, as JSON."""
    rule: ToolRule
    timeout: float
    cache: bool
    send: Callable[[Json], Awaitable[Result]]
    check: Check | None = None


def qualified(source: str, tool: str) -> str:
    """The name that a model knows a tool by."""
    name = f"{source}__{tool}"
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{plain[: _LONGEST_NAME - 7]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def trusted_read_only(
    name: str, read_only: bool | None, destructive: bool | None = None
) -> bool | None:
    """A tool's own word that it only reads counts only where nothing contradicts it."""
    return False if read_only and (destructive or says_it_writes(name)) else read_only


def with_rule(hints: Traits, rule: ToolRule) -> Traits:
    said = rule.model_dump(include=set(Traits.model_fields), exclude_none=True)
    return hints.model_copy(update=said)


def as_tool(
    declared: DeclaredTool, name: str, source: Source, caller: Caller, cache: Cache | None
) -> Tool | None:
    """The tool as this caller may use it, or None if it needs a project and the task has none."""
    schema, rule = declared.spec.parameters, declared.rule
    values = fill.values_for(source, caller)
    lacking = {name for name, value in values.items() if value is None}
    if lacking and not lacking.isdisjoint(fill.names_in(schema, "required")):
        return None
    traits = with_rule(declared.hints, rule).model_copy(update=fill.as_traits(schema, values))
    spec = declared.spec.model_copy(update={"parameters": fill.hidden(schema, values)})
    if not traits.safe:
        definition = declared.spec.model_dump(), traits.model_dump(), declared.address
        binding = digest(*definition, _settings(source, caller.client))
        shown = {"target": declared.target, "checked": declared.check is not None}
        traits = traits.model_copy(update={"binding": binding, **shown})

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

    # Whatever a server hints, only the config makes a write repeatable.
    idempotent = traits.reads if rule.idempotent is None else rule.idempotent
    return Tool(spec, run, traits, idempotent, rule.timeout or declared.timeout, declared.check)


def _settings(source: Source, client: str) -> str:
    """A source's `env` and `headers` without their secrets, as a new token is no other target."""
    text = source.credentials(client).model_dump_json()
    for secret in filter(None, (secret_of(key, name) for key, name in source.variables())):
        text = text.replace(json.dumps(secret, ensure_ascii=False)[1:-1], HIDDEN)
    return text


def is_unclaimed(declared: DeclaredTool, source: Source) -> bool:
    """Whether a model could name another client, as the config doesn't say who sets `client`."""
    unsaid = len(source.clients) > 1 and "client" not in {*source.fill, *source.filled}
    return unsaid and "client" in fill.names_in(declared.spec.parameters)
