"""Finds the project that a command is run in, or adds a folder as one."""

import os
import re
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from shunter.base.errors import SetupError

from .output import say

if TYPE_CHECKING:
    from shunter.client import Client
    from shunter_schemas import Json

_PATIENCE = "15s"
"""A check that runs for this long can run, and the task need not wait for its end."""


def project_for(client: "Client", named: str | None, conversation: str | None) -> str | None:
    """`named` is the option `--project`: a project's name, a folder, or nothing."""
    is_folder = named is not None and (named in (".", "..") or "/" in named)
    if named is not None and not is_folder:
        return named
    if os.environ.get("SHUNTER_URL"):
        if is_folder:
            raise SetupError("A remote system doesn't have your folders. Give the project's name.")
        return None
    if named is None and conversation and _exists(client, conversation):
        return None  # It has a project of its own, or none.
    if not (folder := Path(named or ".").expanduser().resolve()).is_dir():
        raise SetupError(f"There is no folder at {folder}. Correct --project.")
    own = _folders_of_projects(client)
    if named is not None:
        return own.get(folder) or _add(client, folder)
    name = next((own[each] for each in (folder, *folder.parents) if each in own), None)
    if name:
        say(f'This folder is in project "{name}".')
    return name


def tried_check(name: str, table: "Json", patience: str | None = None) -> str | None:
    """The `verify` of a project on this machine: its own, or else a usual one that can run."""
    from shunter.base.parsing import parse_as
    from shunter.config.loading import load_config
    from shunter.config.projects import ProjectConfig
    from shunter.local import trial
    from shunter.local.agents import provide_sandbox

    given: str | None = table.get("verify")
    if (config := load_config()).coding.runner != "bubblewrap":
        return given
    provide_sandbox(say)  # A system that started with no project has none yet.
    project = parse_as(ProjectConfig, {k: v for k, v in table.items() if v is not None})
    usual = trial.usual_checks(project.path) if project.path else ()
    for command in [given] if given else usual:
        tried = {"verify": command, "verify_timeout": patience or project.verify_timeout}
        result = trial.try_check(config, name, project.model_copy(update=tried), say)
        say(result.told)
        if result.can_run:
            return command
    return given


def _exists(client: "Client", conversation: str) -> bool:
    from shunter.client import ShunterError

    try:
        client.conversation(conversation)
    except ShunterError as error:
        if error.status != 404:
            raise
        return False
    return True


def _folders_of_projects(client: "Client") -> dict[Path, str]:
    from shunter.config.section import DEFAULT_CLIENT

    acting_for = os.environ.get("SHUNTER_CLIENT") or DEFAULT_CLIENT
    found: dict[Path, str] = {}
    for project in client.projects():
        table = project.table or {}
        if table.get("path") and acting_for in table["clients"]:
            found.setdefault(Path(table["path"]).resolve(), project.name)
    return found


def _add(client: "Client", folder: Path) -> str:
    if os.environ.get("SHUNTER_CLIENT"):  # It would not see that another client has the name.
        raise SetupError(f"{folder} is no project yet. Add it with `shunter project add`.")
    taken = {project.name for project in client.projects()}
    stem = "-".join(re.findall("[A-Za-z0-9_]+", folder.name)).lstrip("_-")[:40] or "project"
    name = next(each for n in count(1) if (each := stem if n == 1 else f"{stem}-{n}") not in taken)
    verify = tried_check(name, {"path": str(folder)}, _PATIENCE)
    client.add_project(name, path=str(folder), verify=verify)
    check = f"A change must pass `{verify}`." if verify else "It has no check yet."
    say(f'{folder} is now project "{name}". {check}')
    say(f"To set the check, run: shunter project add {name} --path FOLDER --verify COMMAND")
    return name
