"""Reads the shipped prompts and roles, and the user's own."""

from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from shunter.base.errors import SetupError, suggest

from . import markdown, templates
from .prompts import VARIABLES, Prompts
from .roles import read_role


def load_prompts(overrides: Path | None = None) -> Prompts:
    """The shipped prompts, with the files of this folder in place of any of them."""
    shipped = files("shunter_prompts")
    own = _overrides(overrides) if overrides else {}
    texts = {name: _prompt(name, own.get(name) or shipped / f"{name}.md") for name in VARIABLES}
    role_files: list[Traversable] = sorted((shipped / "roles").iterdir(), key=str)
    role_files += markdown.markdown_in(overrides / "roles") if overrides else []
    return Prompts(texts, {role.name: role for role in map(read_role, role_files)})


def _overrides(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise SetupError(f"The prompts folder {folder} does not exist. Correct prompts_dir.")
    found = {path.stem: path for path in markdown.markdown_in(folder)}
    for name, path in found.items():
        if name not in VARIABLES:
            raise SetupError(f'{path}: there is no prompt "{name}". {suggest(name, VARIABLES)}')
    return found


def _prompt(name: str, file: Traversable) -> str:
    templates.check_placeholders(file, text := markdown.read(file), VARIABLES[name])
    return text
