"""The project's Markdown pages, and their blocks of code."""

import re
import textwrap

from .system import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")])
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    found = _BLOCK.findall(page.read_text())
    return [textwrap.dedent(code) for named, code in found if named == language]


def without_blocks(page):
    return _BLOCK.sub("", page.read_text())
