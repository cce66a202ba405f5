"""Roles: Markdown files, each a prompt under front matter that gives its tools and its tier."""

import re
from importlib.resources.abc import Traversable

import yaml
from pydantic import ValidationError

from shunter_schemas import Role, check_id

from .config_models import TIERS
from .errors import SetupError, suggest

_LAYOUT = re.compile(r"---[ \t]*\n(?P<front>.*?)\n---[ \t]*\n(?P<prompt>.*)", re.DOTALL)
_KEYS = ("description", "tools", "read_only", "tier")


def parse_role(file: Traversable, text: str) -> Role:
    if not (parts := _LAYOUT.fullmatch(text)):
        raise SetupError(f"{file}: a role is front matter between two lines of ---, then a prompt.")
    try:
        front = yaml.safe_load(parts["front"])
    except yaml.YAMLError as error:
        raise SetupError(f"{file}: the front matter is not valid YAML: {error}") from None
    if not isinstance(front, dict):
        raise SetupError(f"{file}: the front matter needs a line such as `description: …`.")
    for key in front:
        if key not in _KEYS:
            raise SetupError(f"{file}: {key}: unknown key. {suggest(str(key), _KEYS)}")
    try:
        role = Role(name=check_id(file.name[:-3]), prompt=parts["prompt"].strip(), **front)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = "it must be a list" if problem["type"] == "tuple_type" else problem["msg"]
        raise SetupError(f"{file}: {problem['loc'][0]}: {cause}.") from None
    except ValueError as error:
        raise SetupError(f"{file}: its name is the role's, and {error}.") from None
    if role.tier is not None and role.tier not in TIERS:
        raise SetupError(f'{file}: tier: there is no "{role.tier}". {suggest(role.tier, TIERS)}')
    return role
