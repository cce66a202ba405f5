"""The templates, and what they may call."""

import calendar
from datetime import UTC, datetime
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from shunter.base.text import both_ends, dollars, sentence, shortened
from shunter.view import arguments, outcomes, text
from shunter.view.summaries import summary_of

from . import markup

_MOST_SHOWN = 200_000


def _plain(value: Any) -> Any:
    return text.printable(value) if type(value) is str else value


def _when(time: datetime) -> Markup:
    """The page's script puts it in the reader's time zone."""
    return Markup('<time datetime="{}">{}</time>').format(
        time.isoformat(), f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    )


def _since(time: datetime, until: datetime | None = None) -> str:
    return text.duration(((until or datetime.now(UTC)) - time).total_seconds())


def _clipped(whole: str) -> str:
    if len(whole) <= _MOST_SHOWN:
        return whole
    rest = len(whole) - _MOST_SHOWN
    return f"{shortened(whole, _MOST_SHOWN)}\n[{rest:,} more characters are in the task's export.]"


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    finalize=_plain,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "clipped": _clipped,
    "code": markup.code,
    "code_spans": markup.code_spans,
    "count": "{:,}".format,
    "dollars": lambda amount: "unknown" if amount is None else dollars(amount),
    "duration": text.duration,
    "ends": both_ends,
    "exactly": text.exactly,
    "decided": lambda decision: sentence(outcomes.decided(decision)),
    "fetch_command": lambda branch: text.fetch_command(branch.url, branch.name),
    "fields": lambda values: list(arguments.fields_of(values)),
    "markdown": markup.markdown,
    "outcome": outcomes.outcome,
    "shown": lambda values, approval: list(arguments.shown(approval, values)),
    "month": lambda month: f"{calendar.month_name[int(month[5:])]} {month[:4]}",
    "one_line": text.one_line,
    "since": _since,
    "summary": summary_of,
    "when": _when,
}
_TEMPLATES.tests["web_address"] = markup.is_web_address


def render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES.get_template(template).render({"ctx": None} | values), status)
