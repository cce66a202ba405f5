"""A chat's messages: the instructions, and each turn's message with its state."""

import json
from collections.abc import Iterator

from shunter.base.text import compact
from shunter_schemas import ChatHistory, Json, Message, Task

from .prompts import Prompts, extended, own_turns

OWN_LANGUAGE = "the user's own"


def instructions(prompts: Prompts, task: Task) -> tuple[Message, ...]:
    """The same for every turn of a conversation, whatever the turn asks for."""
    if task.setup and task.setup.system_prompt:
        system: tuple[Message, ...] = (Message(role="system", content=task.setup.system_prompt),)
    else:
        language = task.settings.language
        system = prompts.messages(
            "answer", language=OWN_LANGUAGE if language == "auto" else language
        )
    if schema := _usual_schema(task):
        return extended(system, prompts.text("reply_schema", schema=compact(schema)))
    return system


def opening(prompts: Prompts, task: Task, history: ChatHistory) -> tuple[Message, ...]:
    """The turn's message: what the model doesn't know of the state, the text, and how to reply."""
    parts = [_news(prompts, task, history), task.text]
    schema, usual = task.structured and task.structured.json_schema, _usual_schema(task)
    if schema and schema != usual:
        parts.append(prompts.text("reply_once", schema=compact(schema)))
    elif usual and not schema:
        parts.append(prompts.text("reply_in_words"))
    return own_turns(task, "\n\n".join(filter(None, parts)))


def changes(old: Json, new: Json) -> Json:
    """The keys that are new or have another value, at any depth. Null is a value like any other."""
    changed: Json = {}
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            if inner := changes(old[key], value):
                changed[key] = inner
        # Python takes 1 and true for equal, and JSON doesn't.
        elif key not in old or json.dumps(old[key]) != json.dumps(value):
            changed[key] = value
    return changed


def removed(old: Json, new: Json) -> Iterator[str]:
    """The JSON pointer (RFC 6901) of each key that is gone."""
    for key, value in old.items():
        pointer = "/" + key.replace("~", "~0").replace("/", "~1")
        if key not in new:
            yield pointer
        elif isinstance(value, dict) and isinstance(new[key], dict):
            yield from (pointer + inner for inner in removed(value, new[key]))


def _news(prompts: Prompts, task: Task, history: ChatHistory) -> str:
    if (state := task.latest_state) is None:
        return ""
    whole = prompts.text("state", state=compact(state))
    if history.state is None or not history.state_shown:
        return whole
    parts = []
    if changed := changes(history.state, state):
        parts.append(prompts.text("state_changes", changes=compact(changed)))
    if gone := list(removed(history.state, state)):
        parts.append(prompts.text("state_removed", keys=compact(gone)))
    return min("\n".join(parts), whole, key=len)


def _usual_schema(task: Task) -> Json | None:
    return task.setup.reply.json_schema if task.setup and task.setup.reply else None
