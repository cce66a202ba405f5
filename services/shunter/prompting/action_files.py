"""Reads named actions from their Markdown files, and says what is wrong with one."""

import re
from pathlib import Path
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator
from pydantic import BaseModel, JsonValue, PositiveInt, ValidationError, field_validator

from shunter.base.errors import SetupError, suggest
from shunter.base.json_schema import own_schema_error, reply_schema_error, violations
from shunter.base.parsing import cause_of
from shunter.base.schema_validators import parts_of
from shunter.config.root import Config
from shunter_schemas import ActionView, Json, Message
from shunter_schemas.chat import Temperature

from . import markdown, templates
from .actions import INPUT, QUOTED, Action, exact

_Schema = dict[str, JsonValue]
_KEYWORDS = {
    *Draft7Validator.META_SCHEMA["properties"],
    *Draft202012Validator.VALIDATORS,
    *("deprecated", "writeOnly", "minContains", "maxContains"),
}
_SPACED_FILTER = re.compile(r"(\{\{\s*\w+)\s*\|\s*(?=\w+\s*\}\})")


class _FrontMatter(BaseModel):
    description: str = ""
    input: _Schema = {"type": "string"}
    variables: dict[str, _Schema] = {}
    reply_schema: _Schema | None = None
    tier: str | None = None
    temperature: Temperature | None = None
    max_tokens: PositiveInt | None = None

    @field_validator("variables", mode="before")
    @classmethod
    def _any_value_without_a_schema(cls, variables: Any) -> Any:
        if isinstance(variables, list) and all(isinstance(name, str) for name in variables):
            variables = dict.fromkeys(variables)
        if isinstance(variables, dict):
            return {name: {} if each is None else each for name, each in variables.items()}
        return {} if variables is None else variables


def load_actions(config: Config) -> dict[str, Action]:
    if config.actions_dir and not config.actions_dir.is_dir():
        raise SetupError(
            f"The actions folder {config.actions_dir} does not exist. Correct actions_dir."
        )
    folder = config.actions_dir or (config.prompts_dir and config.prompts_dir / "actions")
    actions = map(read_action, markdown.markdown_in(folder) if folder else ())
    return {action.view.name: action for action in actions}


def read_action(file: Path) -> Action:
    found = markdown.with_front_matter(file, _FrontMatter.model_fields)
    try:
        front = _FrontMatter.model_validate(found)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(str(part) for part in problem["loc"] if part not in ("dict", "list"))
        raise SetupError(f"{file}: {place}: {cause_of(problem)}") from None
    if flaw := _flaw(front):
        raise SetupError(f"{file}: {flaw}")
    template = _SPACED_FILTER.sub(r"\1|", found["prompt"])
    names = [INPUT, *front.variables]
    templates.check_placeholders(file, template, [*names, *(name + QUOTED for name in names)])
    view = ActionView(name=found["name"], **front.model_dump(exclude={"max_tokens"}))
    return Action(view, _messages(file, template), front.max_tokens)


def _messages(file: Path, template: str) -> list[Message]:
    """The caller's input is only ever in the last message, which is the user's."""
    *before, last = templates.turns(template)
    if last.role != "user":
        before, last = [*before, last], Message(role="user", content=f"{{{{ {INPUT} }}}}")
    if any(map(_has_input, before)) or not _has_input(last):
        raise SetupError(
            f"{file}: {{{{ {INPUT} }}}} belongs in the last message, after a line <!-- user -->. "
            "Without such a message, the input alone is the last one."
        )
    return [*before, last]


def _has_input(message: Message) -> bool:
    return not {INPUT, INPUT + QUOTED}.isdisjoint(templates.placeholders(message.content))


def _flaw(front: _FrontMatter) -> str | None:
    schemas: dict[str, Json] = {f"variables.{name}": s for name, s in front.variables.items()}
    for name in front.variables:
        if name == INPUT or not name.isidentifier():
            return f'variables.{name}: use letters, digits and "_", and not the name "{INPUT}".'
    for place, schema in {INPUT: front.input, **schemas}.items():
        if flaw := own_schema_error(schema) or _misspelt(schema):
            return f"{place}: {flaw}"
        if schema.get("default") is not None and (flaw := violations(schema, schema["default"])):
            return f"{place}: the default doesn't fit: {flaw}"
    if front.reply_schema is None:
        return None
    samples = {name: ["key"] for name in (INPUT, *front.variables)}
    try:
        schema = exact(front.reply_schema, samples)
    except KeyError as error:
        name = error.args[0]
        return f'reply_schema: keys: there is no variable "{name}". {suggest(name, samples)}'
    flaw = reply_schema_error(schema) or _misspelt(schema)
    return flaw and f"reply_schema: {flaw}"


def _misspelt(schema: Json) -> str | None:
    """JSON Schema passes over a word that it doesn't know, and with it a check that was meant."""
    for word in (word for part in parts_of(schema) for word in part):
        if word == "values":
            return '"values" goes with "keys", and only in a reply.'
        if word not in _KEYWORDS and not word.startswith(("$", "x-")):
            return f'there is no keyword "{word}". {suggest(word, _KEYWORDS)}'
    return None
