"""`shunter knowledge …`"""

from typing import TYPE_CHECKING

from shunter.view.text import one_line

from . import session
from .output import AsJson, group, show_items, show_table

if TYPE_CHECKING:
    from shunter_schemas import KnowledgeView

app = group("Show the documents that agents can search.")


@app.command("list")
def list_sources(as_json: AsJson = False) -> None:
    """List the sources, how far each has been indexed, and the files that can't be read."""
    with session.client(read_only=True) as client:
        sources = client.knowledge()
    if as_json:
        show_items(source.model_dump_json() for source in sources)
        return
    rows = ((s.name, s.files, s.passages, _words(s), _meaning(s)) for s in sources)
    show_table(["NAME", "FILES", "PASSAGES", "BY WORDS", "BY MEANING"], rows)
    for source in sources:
        for sentence in (*source.problems, *source.unread):
            print(f"{source.name}: {one_line(sentence, 1000)}")
        if more := source.unread_files - len(source.unread):
            print(f"{source.name}: {more:,} more files can't be read in full.")


def _words(source: "KnowledgeView") -> str:
    return f"{source.files_to_read:,} files to go" if source.files_to_read else "ready"


def _meaning(source: "KnowledgeView") -> str:
    if source.passages_to_embed is None:
        return "no embedding_model"
    return f"{source.passages_to_embed:,} passages to go" if source.passages_to_embed else "ready"
