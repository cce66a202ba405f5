"""The Markdown files that people write: prompts, roles and actions."""

import re
from collections.abc import Collection
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import yaml

from shunter.base.encoding import decode
from shunter.base.errors import SetupError, suggest
from shunter.config.models import TIERS
from shunter_schemas import check_id

_SUFFIXES = (".md", ".markdown")
_LAYOUT = re.compile(r"---[ \t]*\n(?P<front>.*?)\n---[ \t]*\n(?P<prompt>.*)", re.DOTALL)


class _Yaml(yaml.SafeLoader):
    """Scalars as YAML 1.2 has them. PyYAML would take no, 1:30 and a date for other than text."""

    yaml_implicit_resolvers = {}  # noqa: RUF012


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Yaml.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def markdown_in(folder: Path) -> list[Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*")):
        wanted = path.suffix.lower() in _SUFFIXES and path.stem.lower() != "readme"
        if wanted and (other := found.setdefault(path.stem, path)) != path:
            raise SetupError(f"{other} and {path} have the same name. Remove one.")
    return list(found.values())


def read(file: Traversable) -> str:
    try:
        text = decode(file.read_bytes(), file).text.strip()
    except OSError as error:
        raise SetupError(f"Can't read the prompt {file}: {error.strerror}.") from None
    if not text:
        raise SetupError(f"{file} is empty. Write the prompt, or remove the file.")
    return text


def front_matter_of(text: str) -> dict[str, Any]:
    """For a file that is not Shunter's own. It is empty if the file has none that is valid."""
    parts = _LAYOUT.fullmatch(text.replace("\r\n", "\n") + "\n")
    try:
        front = yaml.load(parts["front"], _Yaml) if parts else None
    except (yaml.YAMLError, ValueError, RecursionError):
        return {}
    return front if isinstance(front, dict) else {}


def with_front_matter(file: Traversable, keys: Collection[str]) -> dict[str, Any]:
    """The file's `name` and `prompt`, and those of the `keys` that it sets."""
    if not (parts := _LAYOUT.fullmatch(read(file))):
        raise SetupError(f"{file}: write front matter between two lines of ---, then a prompt.")
    try:
        front = yaml.load(parts["front"], _Yaml)
    except yaml.YAMLError as error:
        raise SetupError(f"{file}: the front matter is not valid YAML: {error}") from None
    if not isinstance(front, dict):
        raise SetupError(f"{file}: the front matter needs a line such as `description: …`.")
    for key in front:
        if key not in keys:
            raise SetupError(f"{file}: {key}: unknown key. {suggest(str(key), keys)}")
    if (tier := front.get("tier")) is not None and tier not in TIERS:
        raise SetupError(f'{file}: tier: there is no "{tier}". {suggest(str(tier), TIERS)}')
    try:
        name = check_id(Path(file.name).stem)
    except ValueError as error:
        raise SetupError(f"{file}: the file's name is its id, and {error}.") from None
    return front | {"name": name, "prompt": parts["prompt"].strip()}
