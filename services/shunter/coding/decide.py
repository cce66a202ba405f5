"""Decisions about a job's failures: their cause, who hears of them, and their cost."""

import posixpath
import re
from collections.abc import Iterable, Sequence, Set
from decimal import Decimal
from typing import Any

from shunter.base.text import sanitise, shortened, storable
from shunter.engine.effect_state import EffectState
from shunter.prompting.prompts import Prompts
from shunter_schemas import (
    CodingRequested,
    CodingResumed,
    CodingRetrying,
    CodingStarted,
    Failure,
    Pause,
    Verification,
)
from shunter_schemas.coding import some_of

ENTRANCE = "jobs"
OWN = "shunter"
"""Stands for the agent of a change that a goal has made itself."""
_TOLD = 3000
_LONGEST_SUBJECT = 72
_CANNOT_RUN = (126, 127)
_MISSING_TOOL = re.compile(r"^\S*python[\d.]*: No module named (\w+)", re.MULTILINE)
_SYMPTOM = re.compile(
    r"No module named '(\w+)|Cannot find module '([^./'][^']*)|Read-only file system"
    r"|Network is unreachable|Temporary failure in name resolution|Could not resolve host"
    r"|EAI_AGAIN|No matching distribution found"
)
_PYTHON_FILE = re.compile(r"(?<![\w/])[\w/]+\.py\b")
_HARMLESS = re.compile("warn|skip|optional", re.IGNORECASE)


class Fault(Exception):
    """An attempt can't succeed."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def agent_failed(code: str, message: str) -> Fault:
    """Another agent may do better."""
    return Fault(Failure(kind="agent_failed", code=code, message=message))


def broken(code: str, message: str) -> Fault:
    """No agent would do better."""
    return Fault(Failure(kind="broken_environment", code=code, message=message))


def interrupted(message: str) -> Fault:
    """The same agent may try again."""
    return Fault(Failure(kind="interrupted", message=message))


def timed_out(agent: str, seconds: float) -> Fault:
    message = f"It was stopped at its deadline of {seconds:g} s (agents.{agent}.deadline)."
    return agent_failed("timed_out", message)


def no_result(failure: str | None, *, changed: bool, said: Iterable[str]) -> Fault:
    if changed:
        return agent_failed("error", f"It did not finish, and nothing verifies it. {failure}")
    message = "\n".join([f"It changed nothing. {failure or ''}".strip(), "It last said:", *said])
    return agent_failed(
        "error" if failure else "no_change", message.removesuffix("\nIt last said:")
    )


def own_modules(request: CodingRequested, files: Iterable[str]) -> set[str]:
    """The names that are the project's to provide, or this job's: no environment lacks those."""
    paths = (*files, *(request.files or ()), *_PYTHON_FILE.findall(request.instructions))
    sources = (path.removesuffix(".py") for path in paths if path.endswith(".py"))
    return {part for path in sources for part in path.split("/")}


def check_baseline(project: str, baseline: Verification, own: Set[str]) -> None:
    """A command that fails is what a job is for. One that can't run at all is a Fault."""
    if baseline.exit_code is None:
        raise _broken_verify(baseline, f"Raise projects.{project}.verify_timeout.")
    lacks_tool = not baseline.passed and set(_MISSING_TOOL.findall(baseline.output)) - own
    if baseline.exit_code in _CANNOT_RUN or lacks_tool:
        raise _broken_verify(baseline, _grant(project))


def check_verification(
    project: str,
    baseline: Verification | None,
    after: Verification,
    own: Set[str],
    secret_files: Sequence[str],
) -> None:
    """Raises a Fault unless it has passed. Its clone lacked the `secret_files`."""
    if after.passed:
        return
    # A missing module may be the very bug. If it outlasts an agent's change, it is not.
    if baseline and not baseline.passed and (_symptoms(baseline) & _symptoms(after)) - own:
        raise _broken_verify(after, f"It failed like that before the change too. {_grant(project)}")
    told = f"After the change, {_ending(after)}."
    if baseline:
        told += " It passed before the change." if baseline.passed else " It failed before it too."
    if baseline and after.tests and (baseline.passed or baseline.tests):
        before = baseline.tests.failed if baseline.tests else ()
        if new := [name for name in after.tests.failed if name not in before]:
            told += f" These tests did not fail before: {some_of(new, 5)}."
        else:
            told += f" No new test fails, but these still do: {some_of(after.tests.failed, 5)}."
    if secret_files and baseline and not baseline.passed:
        names = shortened(sanitise(", ".join(secret_files)), 200)
        told += f" Its clone lacks {names}, unless projects.{project}.readable allows them."
    raise agent_failed("verify_failed", f"{told}\n{_end_of(after)}")


def cannot_run(check: Verification) -> bool:
    """Whether it has failed for lack of a program, a module or the network, and not in a test."""
    lacks_something = _MISSING_TOOL.search(check.output) or _symptoms(check)
    return not check.passed and (check.exit_code in _CANNOT_RUN or bool(lacks_something))


def progress(before: Verification | None, after: Verification, request: str) -> str | None:
    """In words, if more tests pass than before, and only such fail as the request doesn't name."""
    if not (before and before.tests and after.tests and after.fails_only_as(before)):
        return None
    left = after.tests.failed
    fixed = [name for name in before.tests.failed if name not in left]
    gained = after.tests.passed - before.tests.passed
    # A test that is deleted or skipped no longer fails either.
    if gained < max(len(fixed), 1) or any(_is_named(test, request) for test in left):
        return None
    achieved = f"fixes {some_of(fixed, 5)}" if fixed else f"adds passing tests ({gained})"
    return (
        f"it {achieved}, and breaks no other test that the check runs. "
        f"These failed before the change, and still do: {some_of(left, 5)}."
    )


def _is_named(test: str, request: str) -> bool:
    """pytest and Cargo put a test's own name last, and unittest first."""
    own = re.split(r"::| > | \u203a ", test)[-1].partition("[")[0].partition(" (")[0]
    return re.search(rf"(?<!\w){re.escape(own)}(?![\w.]\w)", request) is not None


def remark(users_files: Sequence[str]) -> str:
    """What the user should know of a change that was made on top of their uncommitted work."""
    told = "The change was made on top of your uncommitted work, which is not on the branch"
    if not users_files:
        return f"{told}."
    names = shortened(sanitise(", ".join(users_files)), 500)
    return f"{told}, except in {names}: there the change needs it, and it has a commit of its own."


def existing(request: CodingRequested, files: Set[str]) -> list[str]:
    """Those of the request's files that the project has. Aider would create the others, empty."""
    named = (posixpath.normpath(name).lstrip("/") for name in request.files or ())
    return [path for path in named if path in files]


def failed_attempts(state: EffectState) -> list[CodingRetrying]:
    return [each for each in state.failed_attempts if isinstance(each, CodingRetrying)]


def failures(state: EffectState) -> list[CodingRetrying]:
    """Losing its worker is no fault of an agent's."""
    return [each for each in failed_attempts(state) if each.failure.kind != "interrupted"]


def baseline_of(state: EffectState) -> Verification | None:
    return next((each.baseline for each in failed_attempts(state) if each.baseline), None)


def all_failed(state: EffectState, why_none_is_left: str) -> Failure:
    if not (failed := failures(state)):
        return Failure(kind="refused", code="no_agent", message=why_none_is_left)
    each = (
        f"- {failed_attempt.agent}: {failed_attempt.failure.message}" for failed_attempt in failed
    )
    message = "\n".join(["No agent made the change.", *each])
    return Failure(kind="agent_failed", code=failed[-1].failure.code, message=message)


def instructions(
    prompts: Prompts, request: CodingRequested, state: EffectState, verify: str | None
) -> str:
    files = "\n".join(f"- {file}" for file in request.files or ()) or "None are named."
    check = f"This command must pass afterwards: {verify}" if verify else "There is none."
    text = prompts.text("coding_job", instructions=request.instructions, files=files, check=check)
    if tried := [each for each in failures(state) if each.attempt]:
        text += "\n\n" + prompts.text("coding_retry", failure=tried[-1].failure.message)
    return text


def postscript(prompts: Prompts, rules: str, baseline: Verification | None) -> str:
    """`rules` are from the project's files for agents, of which no agent reads every kind."""
    parts = [rules]
    if baseline and not baseline.passed:
        parts.append(prompts.text("coding_baseline", output=_end_of(baseline)))
    return "".join(f"\n\n{part}" for part in parts if part) or "\n"


def about(request: CodingRequested) -> str:
    """What the change is: in the model's own words, if it has given any."""
    return (request.edits and request.edits.message) or request.instructions


def purpose(request: CodingRequested) -> str:
    """That of a job which needs no agent."""
    if request.changes_nothing:
        return "Checking the project as it is."
    return "Keeping the edits as they are." if request.unchecked else "Checking the edits."


def commit_message(request: CodingRequested, claim: CodingStarted) -> str:
    text = storable(about(request)).strip()
    first_line, _, rest = text.partition("\n")
    subject = shortened(first_line, _LONGEST_SUBJECT)
    body = rest.strip() if subject == first_line else text
    parts = [subject, body, f"Coding-Agent: {claim.agent}\n"]
    return "\n\n".join(filter(None, parts))


def charge(claim: CodingStarted, reported: Decimal | None, *, sure: bool) -> dict[str, Any]:
    """An agent that bills elsewhere and has not said its last word is charged its worst case."""
    report: dict[str, Any] = {"attempt": claim.attempt, "agent": claim.agent}
    if claim.reserved_usd is None:
        return report | {"cost_usd": Decimal(0)}
    if sure and reported is not None:
        return report | {"cost_usd": reported}
    return report | {"cost_usd": max(claim.reserved_usd, reported or 0), "cost_estimated": True}


def unreported(state: EffectState) -> dict[str, Any]:
    """The report of the open attempt, if there is one, made without its worker."""
    if isinstance(state.claim, CodingStarted):
        return charge(state.claim, None, sure=False)
    return {"attempt": 0, "cost_usd": Decimal(0)}


def resume(paused: Pause, number: int) -> CodingResumed:
    job = paused.reply_to.lane
    return CodingResumed(call=job, queue=ENTRANCE, request=paused.request, number=number)


def _symptoms(run: Verification) -> set[str]:
    lines = (line for line in run.output.split("\n") if not _HARMLESS.search(line))
    return {each[1] or each[2] or each[0] for line in lines for each in _SYMPTOM.finditer(line)}


def _broken_verify(run: Verification, fix: str) -> Fault:
    message = f"The project's environment is broken: {_ending(run)}. {fix}\n{_end_of(run)}"
    return broken("verify", message.strip())


def _grant(project: str) -> str:
    return f"Correct the command, or give projects.{project} toolchains, the network or an image."


def _ending(run: Verification) -> str:
    how = "runs out of time" if run.exit_code is None else f"exits with {run.exit_code}"
    return f"`{run.command}` {how}"


def _end_of(run: Verification) -> str:
    return run.output[-_TOLD:]
