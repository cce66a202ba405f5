"""Makes a task of a chat whose program sends all its messages each time."""

import mimetypes
import re
from collections.abc import Sequence

from shunter.base.errors import Invalid, Malformed
from shunter.base.parsing import parse_as
from shunter.bus.queries import request_timeout
from shunter.config.tiers import context_for
from shunter.prompting.tokens import likely_tokens
from shunter_schemas import AttachedFile, Chat, Json, Message, Submission
from shunter_schemas.submission import MOST_BRANCHES, RESULT_BRANCH

from .agent import Agent

_MOST_IMAGES = 4
"""Earlier images come along while the task has no more attachments than this."""


async def submission_of(agent: Agent, messages: Sequence[Message], fields: Json) -> Submission:
    """The last message is the task, and the others are its context."""
    if not messages or (asked := messages[-1]).role != "user":
        raise Malformed("messages: the last one must be the user's, as it becomes the task.")
    earlier = messages[:-1]
    own = [image.url for image in asked.images]
    given = fields.get("attachments", ())
    images = [*_latest_images(earlier, _MOST_IMAGES - len(own) - len(given)), *own]
    attachments = [*(_image(number, url) for number, url in enumerate(images, 1)), *given]
    text = asked.content if asked.content.strip() or not (own or given) else "See the attachments."
    fields = fields | {"text": text, "attachments": attachments, "branches": _branches(earlier)}
    task = parse_as(Submission, fields)
    async with request_timeout():
        settings = await agent.bus.admission.settings.of(agent.who.client, task.project)
    room = context_for(agent.bus.config, settings, task.model) // 2
    turns = [{"role": m.role, "content": m.content} for m in _recent(earlier, room)]
    return parse_as(Submission, dict(task) | {"context": turns or None})


def attachment(name: str | None, media_type: str, data: str, number: int) -> Json:
    suffix = mimetypes.guess_extension(media_type) or ""
    return {"name": name or f"attachment-{number}{suffix}", "data": data}


def _image(number: int, url: str) -> Json:
    head, _, data = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise Malformed("messages: the agent takes an image as data, and not by its address.")
    return attachment(None, head.removeprefix("data:").removesuffix(";base64"), data, number)


def _latest_images(messages: Sequence[Message], most: int) -> list[str]:
    """The user's latest usable images. One that was refused must not fail every later message."""
    sent = (image.url for message in messages if message.role == "user" for image in message.images)
    usable = [url for url in dict.fromkeys(sent) if _is_usable(url)]
    return usable[-most:] if most > 0 else []


def _is_usable(url: str) -> bool:
    try:
        return parse_as(AttachedFile, _image(0, url)).problem is None
    except (Invalid, Malformed):
        return False


def _branches(messages: Sequence[Message]) -> list[str]:
    """The answer of a task names its branch, so the chat itself says what has been changed."""
    answers = (message.content for message in messages if message.role == "assistant")
    named = (name for answer in answers for name in re.findall(RESULT_BRANCH, answer))
    return list(dict.fromkeys(named))[-MOST_BRANCHES:]


def _recent(messages: Sequence[Message], room: int) -> list[Message]:
    """The system's messages, and as many of the latest others as fit."""
    said = [Message(role=m.role, content=m.content) for m in messages if m.content.strip()]
    system, kept = [m for m in said if m.role == "system"], list[Message]()
    room -= likely_tokens(Chat(messages=tuple(system)))
    for message in reversed([m for m in said if m.role in ("user", "assistant")]):
        if (room := room - likely_tokens(Chat(messages=(message,)))) < 0:
            break
        kept.append(message)
    while kept and kept[-1].role != "user":  # Some chat templates insist that the user begins.
        kept.pop()
    return [*system, *reversed(kept)]
