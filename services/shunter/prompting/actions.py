"""A named action: checks what a caller sends, and makes the model call of it."""

from dataclasses import dataclass
from typing import Any

from shunter.base.errors import Malformed, suggest
from shunter.base.json_schema import violations
from shunter.base.text import as_text, compact
from shunter_schemas import (
    ActionCall,
    ActionInput,
    ActionView,
    Chat,
    Json,
    Message,
    ReplySchema,
    Sampling,
)

from . import templates
from .prompts import Prompts, extended

INPUT = "input"
QUOTED = "|json"
"""After a variable's name in a prompt: its value as JSON, which no text can break out of."""


@dataclass(frozen=True)
class Action:
    view: ActionView
    messages: list[Message]
    max_tokens: int | None

    def call(self, prompts: Prompts, given: ActionInput) -> ActionCall:
        """Raises Refused if the input or a variable won't do."""
        view, values = self.view, self._values(given)
        texts = {name: as_text(value) for name, value in values.items()}
        texts |= {name + QUOTED: compact(value) for name, value in values.items()}
        messages, schema = templates.filled(self.messages, texts), None
        if view.reply_schema:
            schema = ReplySchema(name=view.name, json_schema=exact(view.reply_schema, values))
            # A server that enforces a schema need not show it to its model.
            shown = prompts.text("reply_schema", schema=compact(schema.json_schema))
            messages = extended(messages, shown)
        chat = Chat(
            messages=tuple(message for message in messages if message.content),
            reply_schema=schema,
            sampling=Sampling(temperature=view.temperature, max_tokens=self.max_tokens),
        )
        return ActionCall(name=view.name, chat=chat, tier=view.tier)

    def _values(self, given: ActionInput) -> Json:
        known, values = self.view.variables, {INPUT: given.input}
        if isinstance(given.input, str) and not given.input.strip():
            raise Malformed("input: it is empty.")
        _check(INPUT, self.view.input, given.input)
        if unknown := sorted(given.variables.keys() - known):
            name = unknown[0][:80]
            raise Malformed(f"variables.{name}: unknown variable. {suggest(name, known)}")
        for name, schema in known.items():
            if name not in given.variables and "default" not in schema:
                raise Malformed(f'variables.{name}: action "{self.view.name}" needs it.')
            values[name] = given.variables.get(name, schema.get("default"))
            if name in given.variables:
                _check(f"variables.{name}", schema, values[name])
        return values


def exact(schema: Any, values: Json) -> Any:
    """A reply's schema in which every key is required and no other allowed, unless it says so.

    An object with `keys: VARIABLE` has one key for each name in that variable, each like `values`.
    """
    if not isinstance(schema, dict):
        return schema
    plain = dict(schema)
    if "keys" in plain:
        names = _names(variable := str(plain.pop("keys")), values[variable])
        plain["properties"] = dict.fromkeys(names, plain.pop("values", {}))
    for key, inner in plain.items():
        if key in ("properties", "$defs") and isinstance(inner, dict):
            plain[key] = {name: exact(each, values) for name, each in inner.items()}
        elif key in ("anyOf", "oneOf", "prefixItems") and isinstance(inner, list):
            plain[key] = [exact(each, values) for each in inner]
        elif key in ("items", "additionalProperties"):
            plain[key] = exact(inner, values)
    if isinstance(properties := plain.get("properties"), dict):
        closed = {"required": list(properties), "additionalProperties": False}
        return {"type": "object"} | plain | {k: v for k, v in closed.items() if k not in plain}
    return plain


def _names(variable: str, value: Any) -> list[str]:
    if not isinstance(value, list | dict) or not all(isinstance(name, str) for name in value):
        raise Malformed(f"{variable}: it names the reply's keys, so give a list of texts.")
    return list(value)


def _check(field: str, schema: Json, value: Any) -> None:
    if problems := violations(schema, value):
        raise Malformed(f"{problems.replace('$', field, 1).replace('; $', f'; {field}')}.")
