"""Markdown, code and diffs as HTML. None of it can bring a tag, an image or a style of its own."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pygments
from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from shunter.view.text import printable

from .cpu_limit import OutOfTime, cpu_limit

# Longer texts are shown plain, as the gateway does nothing else while it renders one.
_LONGEST_MARKDOWN = 100_000
_LONGEST_CODE = 20_000
_LONGEST_DIFF = 500_000
_LEAST_SECONDS, _SECONDS_A_CHARACTER = 0.5, 20e-6
_FORMATTER = HtmlFormatter(nowrap=True)


def _highlighted(text: str, language: str) -> Markup:
    text = printable(text)
    if len(text) > (_LONGEST_DIFF if language == "diff" else _LONGEST_CODE):
        return escape(text)
    try:
        lexer = get_lexer_by_name(language, stripnl=False, ensurenl=language == "diff")
    except ClassNotFound:
        return escape(text)
    return Markup(pygments.highlight(text, lexer, _FORMATTER))


def code(text: str, language: str) -> Markup:
    try:
        with cpu_limit(_seconds_for(text)):
            return _highlighted(text, language)
    except OutOfTime:
        return escape(printable(text))


def _seconds_for(text: str) -> float:
    """A model picks the lexer, and Pygments has hundreds, all of them made of regexes."""
    return _LEAST_SECONDS + len(text) * _SECONDS_A_CHARACTER


class _Renderer(RendererHTML):
    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Show an image as text. To fetch it would tell its host what a model put in the URL."""
        return str(escape(f"[image: {tokens[idx].content}] ({tokens[idx].attrs['src']})"))

    def renderToken(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:  # noqa: N802
        token = tokens[idx]
        if style := token.attrs.pop("style", None):  # A table's alignment.
            token.attrs["class"] = str(style).removeprefix("text-align:")
        if token.type == "link_open":
            token.attrs |= {"rel": "noopener noreferrer nofollow", "target": "_blank"}
        elif token.type == "table_open":
            token.attrs["tabindex"] = 0  # It may scroll.
        elif token.type in ("heading_open", "heading_close"):  # Below the page's own.
            token.tag = f"h{min(int(token.tag[1]) + 2, 6)}"
        return super().renderToken(tokens, idx, options, env)


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:  # noqa: N802
        return is_web_address(url) or url.lower().startswith("mailto:")


_MARKDOWN = _Markdown(
    "js-default",
    {
        "html": False,
        "breaks": True,
        "linkify": True,
        "highlight": lambda text, language, _: str(_highlighted(text, language)),
    },
    renderer_cls=_Renderer,
)
assert _MARKDOWN.linkify
_MARKDOWN.linkify.set({"fuzzy_link": False, "fuzzy_email": False})  # Or calc.py would be a link.


@lru_cache(maxsize=64)
def _rendered(text: str) -> Markup:
    try:
        with cpu_limit(_seconds_for(text)):
            return Markup(_MARKDOWN.render(printable(text)))
    except OutOfTime:
        return _verbatim(text)


def _verbatim(text: str) -> Markup:
    return Markup('<p class="verbatim">{}</p>').format(printable(text))


def markdown(text: str) -> Markup:
    return _verbatim(text) if len(text) > _LONGEST_MARKDOWN else _rendered(text)


def code_spans(text: str) -> Markup:
    """Plain text, in which only backticks mean something."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def is_web_address(url: str | None) -> bool:
    return bool(url and url.lower().startswith(("http://", "https://")))
