"""Reads the config from its file and the environment, and explains what is wrong with it."""

import os
import tomllib
from pathlib import Path
from types import UnionType
from typing import Any, Self, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, InitSettingsSource, SettingsConfigDict, SettingsError

from shunter.base.errors import SetupError, suggest
from shunter.base.parsing import cause_of
from shunter.base.paths import config_file
from shunter_schemas import Json

from .root import Config
from .servers import NATS_FILES


class ConfigFile(BaseModel):
    """The config file, as it was when it was read."""

    path: Path
    text: str

    @classmethod
    def read(cls) -> Self:
        optional = not (path := config_file()).exists() and not os.environ.get("SHUNTER_CONFIG")
        return cls(path=path, text="" if optional else _text_of(path, "the config file"))

    @property
    def values(self) -> Json:
        return _parsed(self.path, self.text)


class _Loaded(BaseSettings, Config):
    model_config = SettingsConfigDict(
        env_prefix="SHUNTER_", env_nested_delimiter="__", env_ignore_empty=True
    )

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> Any:
        """The values come as one argument, or a key such as `_env_file` would be an option."""
        values = sources["init_settings"].init_kwargs["values"]
        return sources["env_settings"], InitSettingsSource(settings_cls, values)


def load_config(defaults: Json | None = None, file: ConfigFile | None = None) -> Config:
    """The environment outranks the file, and the file outranks `defaults`."""
    path = (file := file or ConfigFile.read()).path
    values = {**(defaults or {}), **_with_paths_anchored(file.values, path)}
    try:
        return _Loaded(values=values)  # type: ignore[call-arg]
    except ValidationError as error:
        raise SetupError("\n".join(_explain(path, e) for e in error.errors())) from None
    except SettingsError as error:
        raise SetupError(f"A SHUNTER_ variable for a table must hold JSON: {error}") from None


def read_toml(path: Path, what: str) -> Json:
    return _parsed(path, _text_of(path, what))


def _text_of(path: Path, what: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"Can't read {what} {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _parsed(path: Path, text: str) -> Json:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not valid TOML: {error}.") from None


def _with_paths_anchored(values: Json, path: Path) -> Json:
    """A relative path means the same to every worker, wherever it was started."""
    for server in _tables(values, "mcp"):
        server.setdefault("cwd", ".")
    coding = _table(values, "coding")
    for agent in (agents := _tables(coding, "agents")):
        if isinstance(command := agent.get("command"), str) and "/" in command:
            agent["command"] = str(_anchored(command, path.parent))
    for tables, keys in [
        ([values], ["prompts_dir", "actions_dir", "repositories_dir", *NATS_FILES]),
        ([coding], ["workspaces_dir"]),
        ([_table(coding, "kubernetes")], ["kubeconfig"]),
        (_tables(values, "knowledge"), ["path", "ssh_key"]),
        (_tables(values, "projects"), ["path", "ssh_key", "toolchains", "caches"]),
        (agents, ["toolchains", "caches"]),
        (_tables(values, "mcp"), ["cwd"]),
        (_tables(values, "servers"), ["slots_dir", "models_dir"]),
        (_tables(values, "models"), ["slots_dir", "models_dir"]),
    ]:
        for table in tables:
            table |= {key: _anchored(table[key], path.parent) for key in keys if key in table}
    return values


def _anchored(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_anchored(item, folder) for item in value]
    return folder / Path(value).expanduser() if isinstance(value, str) and value else value


def _table(values: Json, key: str) -> Json:
    return table if isinstance(table := values.get(key), dict) else {}


def _tables(values: Json, key: str) -> list[Json]:
    return [table for table in _table(values, key).values() if isinstance(table, dict)]


def _explain(path: Path, error: ErrorDetails) -> str:
    key = [str(part) for part in error["loc"] if part != "[key]"]
    variable = "SHUNTER_" + "__".join(key).upper()
    match error["type"]:
        case "extra_forbidden":
            problem = f"unknown key. {suggest(key[-1], _keys_of(key[:-1]))}"
        case "missing":
            problem = "this key is required. Add it."
        case _:
            problem = cause_of(error)
    if variable in os.environ:
        return f"{variable}: {problem}"
    return ": ".join(filter(None, [str(path), ".".join(key), problem]))


def _keys_of(table: list[str]) -> list[str]:
    section: Any = Config
    for part in table:
        is_section = isinstance(section, type) and issubclass(section, BaseModel)
        section = section.model_fields[part].annotation if is_section else get_args(section)[1]
        if isinstance(section, UnionType):  # An optional table.
            section = get_args(section)[0]
    return list(section.model_fields)
