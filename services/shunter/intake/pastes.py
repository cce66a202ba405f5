"""Makes an attachment of a text that is too long for the context."""

import base64

from shunter.prompting.tokens import likely_tokens
from shunter_schemas import AttachedFile, Attachment, Chat, Message, TaskSubmitted

_PASTED = Attachment(name="pasted.txt")


def within(task: TaskSubmitted, context: int) -> TaskSubmitted:
    """The text keeps its two ends, where people say what they want."""
    size = likely_tokens(Chat(messages=(Message(role="user", content=task.text),)))
    if size <= context * 3 // 4 or task.action or task.is_chat:
        return task
    kept, lines = min(context // 8, 2000), task.text.count("\n") + 1
    gap = f"[Much is left out here. The whole text, of {lines:,} lines, is in {_PASTED.path}.]"
    file = AttachedFile(name=_PASTED.name, data=base64.b64encode(task.text.encode()).decode())
    changes = {
        "text": f"{task.text[:kept]}\n{gap}\n{task.text[-kept:]}",
        "files": (*(each for each in task.files if each.name != file.name), file),
        "attachments": tuple(dict.fromkeys([*task.attachments, _PASTED])),
    }
    return task.model_copy(update=changes)
