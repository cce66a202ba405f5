"""The style of each kind of text. All of it goes through `Text`, so none of it is markup."""

from collections.abc import Iterator

from markdown_it import MarkdownIt
from rich.console import Group, RenderableType
from rich.markdown import Markdown
from rich.text import Text

from shunter.view.outcomes import outcome
from shunter.view.outline import outline
from shunter.view.text import one_line, printable
from shunter.view.tracker import TaskTracker
from shunter.view.work import Ask, Job, State, ToolRun, Work

THOUGHT = "italic #9fa9b8"
TOOL = "#62cfd8"
ERROR = "bold #ff9492"
WAIT = "#f0bc62"
_STATES: dict[State, str] = {"running": "#86aefc", "completed": "#6bd191", "failed": ERROR}

_PARSER = MarkdownIt("js-default").disable("image")
_MOST_WORKS = 30
_MOST_LINES = 6
_MOST_THOUGHT = 20_000


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def answer(text: str) -> RenderableType:
    markdown = Markdown("", hyperlinks=False)
    markdown.parsed = _PARSER.parse(printable(text))  # Rich's own parser drops what is like HTML.
    for token in (child for block in markdown.parsed for child in block.children or ()):
        token.type = token.type.replace("softbreak", "hardbreak")
    return markdown


def error(text: str) -> Text:
    return plain(f"✕ {text}", ERROR)


def results(tracker: TaskTracker) -> RenderableType:
    """The results and the errors of the tools and the coding agents."""
    works = [work for work in tracker.works.values() if _has_result(work)]
    lines = [line for work in works[-_MOST_WORKS:] for line in _result(work)]
    return Group(*lines, Text()) if lines else Group()


def _has_result(work: Work) -> bool:
    return isinstance(work, ToolRun | Job) or (isinstance(work, Ask) and not work.open)


def _result(work: Work) -> Iterator[Text]:
    if isinstance(work, Ask):
        yield plain(f"{outcome(work.approval).capitalize()}: {one_line(work.title, 200)}", WAIT)
        return
    lines: list[str] = []
    if isinstance(work, Job) or (isinstance(work, ToolRun) and work.open):
        lines = [line for _, line in work.output][-_MOST_LINES:]
    elif isinstance(work, ToolRun):
        lines = work.result.splitlines()
        lines[_MOST_LINES:] = ["…"] if len(lines) > _MOST_LINES else []
    yield plain(f"▸ {one_line(work.title, 200)}", f"bold {TOOL}")
    yield from (plain(f"│ {line[:200]}", TOOL) for line in lines)
    if work.failure:
        yield error(one_line(work.failure.message, 600))


def ending(tracker: TaskTracker) -> RenderableType:
    changed = [each.name for each in tracker.artifacts if each.changed and each.text is None]
    lines = [plain(f"Changed: {', '.join(changed)}", TOOL)] if changed else []
    lines += (plain(f"Not done: {text}", WAIT) for text in tracker.task.not_done)
    if tracker.task.state in ("failed", "cancelled") and tracker.writes:
        lines.append(plain("It had made these calls. Another try may repeat them.", WAIT))
        lines += (plain(f"▸ {one_line(work.title, 200)}", TOOL) for work in tracker.writes)
    if tracker.error:
        lines.append(error(tracker.error))
    if tracker.task.state == "cancelled":
        lines.append(plain("Cancelled.", WAIT))
    return Group(*lines)


def tree(tracker: TaskTracker) -> Text:
    lines = (
        Text.assemble("  " * line.depth, (line.mark, _STATES.get(line.state, "")), " ")
        + plain(line.text, "" if line.depth else "bold")
        for line in outline(tracker)
    )
    return Text("\n", no_wrap=True, overflow="ellipsis").join(lines)


def thoughts(tracker: TaskTracker) -> Text:
    """Reasoning, and what a model says beside its tool calls."""
    said = (t for c in tracker.calls for t in (c.reasoning, c.text if c.uses_tools else "") if t)
    return plain("\n\n".join(text.strip() for text in said)[-_MOST_THOUGHT:], THOUGHT)
