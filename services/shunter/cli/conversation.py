"""`shunter conversation …`"""

import json
from itertools import islice
from typing import Annotated

import typer

from shunter.base.errors import SetupError
from shunter.view.text import one_line, printable

from . import session
from .output import (
    AsJson,
    Limit,
    group,
    local_time,
    show,
    show_deleted,
    show_fields,
    show_items,
    show_table,
    text_in,
)

app = group("List, show, set up, export and delete conversations.")


@app.command("list")
def list_conversations(limit: Limit = 20, as_json: AsJson = False) -> None:
    """List conversations, the most recently active first."""
    with session.client(read_only=True) as client:
        found = list(islice(client.conversations(), limit))
    if as_json:
        show_items(each.model_dump_json() for each in found)
        return
    rows = (
        (c.id, local_time(c.updated_at), c.turns, len(c.open_tasks), one_line(c.title) or None)
        for c in found
    )
    show_table(["ID", "ACTIVE", "TURNS", "OPEN", "FIRST MESSAGE"], rows)


@app.command("show")
def show_conversation(id: str, as_json: AsJson = False) -> None:
    """Show a conversation's setup, its state, and the summary of its old turns."""
    with session.client(read_only=True) as client:
        found = client.conversation(id)
    if as_json:
        print(found.model_dump_json())
        return
    show_fields(
        **found.model_dump(include={"id", "project", "turns"}),
        open=", ".join(found.open_tasks) or None,
        active=local_time(found.updated_at),
        setup=found.setup and found.setup.model_dump_json(exclude_defaults=True),
        state=None if found.state is None else json.dumps(found.state, ensure_ascii=False),
        summary=found.summary or None,
    )


@app.command("set")
def set_up(
    id: str,
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="JSON; - reads stdin.")],
    as_json: AsJson = False,
) -> None:
    """Give a conversation its own system prompt, tools and reply schema."""
    from shunter.base.errors import Refused
    from shunter.base.parsing import parse_as, parse_body
    from shunter_schemas import NewSetup

    try:
        body = parse_body(text_in(file.read(), file.name).encode())
        setup = parse_as(NewSetup, body, '{"system_prompt": "Be brief."}')
    except Refused as refusal:
        raise SetupError(f"{file.name}: {refusal}") from None
    with session.client(read_only=True, create=True) as client:
        found = client.set_up_conversation(id, **setup.model_dump(mode="json"))
    if as_json:
        print(found.model_dump_json())
    else:
        show(f"Conversation {id} is set up.")


@app.command("clear-project")
def clear_project(id: str, as_json: AsJson = False) -> None:
    """Leave later messages without a project, until one of them names one."""
    with session.client(read_only=True) as client:
        client.clear_conversation_project(id)
    if as_json:
        print(json.dumps({"id": id, "project": None}))
    else:
        show(f"Conversation {id} has no project now.")


@app.command()
def export(id: str, as_json: AsJson = False) -> None:
    """Print every turn as Markdown; or with --json, those and the setup."""
    with session.client(read_only=True) as client:
        found, turns = client.conversation(id), list(client.turns(id))
    if as_json:
        listed = [turn.model_dump(mode="json") for turn in turns]
        print(json.dumps({"conversation": found.model_dump(mode="json"), "turns": listed}))
        return
    show(f"# {id}")
    for turn in turns:
        mark = "fallback" if turn.fallback else turn.outcome
        show(f"\n## User, {local_time(turn.submitted_at)}\n\n{_verbatim(turn.text)}")
        show(f"\n## Assistant{'' if mark == 'completed' else f' ({mark})'}\n")
        show(_quoted("\n\n".join(filter(None, [turn.answer, turn.error]))))


@app.command()
def delete(id: str, as_json: AsJson = False) -> None:
    """Forget a conversation. Its tasks stay in the log."""
    with session.client(read_only=True) as client:
        client.delete_conversation(id)
    show_deleted("Conversation", id, as_json)


def _verbatim(text: str) -> str:
    """An indented code block, in which nothing is markup."""
    return "\n".join(f"    {line}".rstrip() for line in text.split("\n"))


def _quoted(markdown: str) -> str:
    """A block quote, which no heading or open fence can leave. HTML would, so it is not run."""
    from markdown_it import MarkdownIt

    quote = "\n".join(f"> {line}".rstrip() for line in printable(markdown).split("\n"))
    blocks = MarkdownIt().parse(quote)
    tokens = (token for block in blocks for token in (block, *(block.children or ())))
    return _verbatim(markdown) if any(t.type.startswith("html") for t in tokens) else quote
