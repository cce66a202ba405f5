"""The docs' links, configs and commands are right."""

import ast
import re
import shlex
import tomllib

import pytest
import typer

from shunter.cli import app
from shunter.config.root import Config
from tests.support.docs import PAGES, blocks, without_blocks
from tests.support.system import ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    titles = re.findall("^#+ (.+)", without_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", without_blocks(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@each_page
def test_every_link_leads_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), target


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    assert {index, *(target for target, _ in links(index))} >= set(index.parent.rglob("*.md"))


@each_page
def test_every_config_and_program_can_be_read(page):
    for program in blocks(page, "python"):
        compile(program, page.name, "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    for tables in map(tomllib.loads, blocks(page, "toml")):
        if tables.keys() <= Config.model_fields.keys():
            assert not [e for e in _errors(tables) if e["type"] != "value_error" or e["loc"]]
        else:
            assert tables.keys() & {"tasks", "fill", "model_providers"}  # No config of ours.


def _errors(tables):
    """An example may name a model or a GPU that it leaves out, which is an error of the whole."""
    try:
        Config.model_validate(tables)
    except ValueError as error:
        return error.errors()
    return []


@each_page
def test_every_command_and_option_exists(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if found := re.search(r"(?:^|\$\(|scripts/|exec coding )shunter ([^#)>]+)", line):
            command, words = typer.main.get_command(app), shlex.split(found[1])
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            known = {name for each in command.params for name in each.opts + each.secondary_opts}
            options = re.findall(r"(?<![\w-])--[\w-]+", " ".join(w for w in words if " " not in w))
            assert set(options) <= known, line
