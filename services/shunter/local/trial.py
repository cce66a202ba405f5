"""Proposes a project's `verify` command, and tries one in the sandbox."""

import asyncio
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from shunter.base.paths import data_dir, make_private
from shunter.bus.subjects import LaneId
from shunter.coding import decide
from shunter.coding.commands import CloneSpec, CommandCall, run_command
from shunter.coding.runners.bubblewrap import Bubblewrap
from shunter.coding.tally import Tally
from shunter.config.projects import ProjectConfig
from shunter.config.root import DEFAULT_CLIENT, Config
from shunter.repository.git import GitError
from shunter_schemas import Verification
from shunter_schemas.coding import some_of

_PYTHON_TESTS = ("test_*.py", "test*/test_*.py", "test*/*/test_*.py", "test*/*_test.py")
_SHOWN = 2500


class Trial(NamedTuple):
    can_run: bool
    told: str


def usual_checks(folder: Path) -> Iterator[str]:
    """The commands that may run the tests of such a project."""
    if any(any(folder.glob(pattern)) for pattern in _PYTHON_TESTS):
        yield "pytest -q"
    with suppress(OSError, ValueError, LookupError, TypeError):
        script = json.loads((folder / "package.json").read_bytes())["scripts"]["test"]
        if "no test specified" not in script:
            yield "pnpm test" if (folder / "pnpm-lock.yaml").exists() else "npm test"
    if (folder / "Cargo.toml").exists():
        yield "cargo test --offline --no-fail-fast"
    if (folder / "go.mod").exists():
        yield "go test -v ./..."


def try_check(
    config: Config, name: str, project: ProjectConfig, say: Callable[[str], None]
) -> Trial:
    """Run the project's `verify` as a task would, with a mirror that is thrown away."""
    say(f"Trying `{project.verify}` in the sandbox.")
    make_private(data_dir())
    with TemporaryDirectory(prefix="trial-", dir=data_dir()) as folder:
        coding = config.coding.model_copy(update={"workspaces_dir": Path(folder, "workspaces")})
        own = {"coding": coding, "repositories_dir": Path(folder, "repositories")}
        config = config.model_copy(update={"projects": config.projects | {name: project}, **own})
        try:
            return asyncio.run(_try(config, name, project))
        except (decide.Fault, GitError, OSError) as error:
            return Trial(can_run=False, told=f"It can't be tried. {error}")


async def _try(config: Config, name: str, project: ProjectConfig) -> Trial:
    place = CloneSpec(config, name, LaneId(DEFAULT_CLIENT, "trial", "trial"), 1, ())
    call, tally = CommandCall(command=project.verify or "", limit=_SHOWN), Tally()
    ran = await run_command(Bubblewrap(config), place, call, tally.add)
    check = Verification(command=call.command, exit_code=ran.exit_code, output=ran.told)
    if check.passed:
        return Trial(can_run=True, told="It passes.")
    if ran.exit_code is None:
        ending = ran.told.splitlines()[-1]
        if "verify_timeout" in ending:
            ending = f"The trial was stopped after {project.verify_timeout}."
        return Trial(can_run=True, told=f"It runs, but did not end. {ending}")
    if decide.cannot_run(check):
        fix = "Install the project's dependencies in its folder"
        if project.url:
            fix = "Give the command that installs its dependencies as --setup"
        advice = f"{fix}, or name the folder of a missing program in its toolchains."
        return Trial(can_run=False, told=f"{ran.told}\nIt can't run in the sandbox. {advice}")
    if tests := tally.results():
        return Trial(can_run=True, told=f"It runs, and these tests fail: {some_of(tests.failed)}.")
    return Trial(can_run=True, told=f"{ran.told}\nIt runs, and fails as above.")
