"""Roles: Markdown files, each a prompt under front matter that gives its tools and its tier."""

from importlib.resources.abc import Traversable

from pydantic import ValidationError

from shunter.base.errors import SetupError
from shunter.base.parsing import cause_of
from shunter_schemas import Role

from .markdown import with_front_matter

_KEYS = ("description", "tools", "read_only", "tier")


def read_role(file: Traversable) -> Role:
    try:
        return Role(**with_front_matter(file, _KEYS))
    except ValidationError as error:
        problem = error.errors()[0]
        raise SetupError(f"{file}: {problem['loc'][0]}: {cause_of(problem)}") from None
