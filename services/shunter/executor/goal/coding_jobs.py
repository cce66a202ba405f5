"""A call of `change_code` as a coding job, and the job's end as the call's result."""

from shunter.base.text import shortened
from shunter_schemas import (
    Artifact,
    Brief,
    CodingCompleted,
    CodingFailed,
    CodingRequested,
    Event,
    Failure,
    Gap,
    Json,
    ToolCompleted,
    ToolFailed,
)
from shunter_schemas.artifacts import branch_name

from ..state import GoalRun
from ..tools.builtin.goal_tools import CHANGE_CODE

_LONGEST_DIFF = 100_000
_MOST_FILES = 500
_SHOWN_DIFF = 6000
_SHOWN_OUTPUT = 500


def request(goal: GoalRun, brief: Brief, arguments: Json, approval: str) -> CodingRequested:
    assert brief.task.project, "the tool is offered only with a project"
    return CodingRequested(
        **arguments,
        job=f"{goal.lane}-job-{goal.children.jobs + 1}",
        reply_to=goal.route,
        project=brief.task.project,
        branches=goal.branches,
        continues=_continued(goal, brief),
        complexity=brief.complexity,
        priority=brief.task.priority,
        approval=approval,
        binding=goal.traits_of(CHANGE_CODE).binding,
    )


def _continued(goal: GoalRun, brief: Brief) -> tuple[str, ...]:
    """The branches that the change may go on. One that the user has only named never moves.

    Of several goals, only the one that joins their work moves the conversation's branch.
    """
    conversations = brief.task.earlier_branches if not (brief.alone or brief.joins) else ()
    versions = (each for each in goal.branches if "@" in each and each not in conversations)
    return tuple(dict.fromkeys(map(branch_name, versions)))


def verification(goal: GoalRun, brief: Brief) -> CodingRequested:
    """The goal's own edits, which are approved already, end as a job's change does."""
    about = brief.task.text if brief.direct or brief.joins else brief.title
    asked = request(goal, brief, {"instructions": shortened(about, 2000)}, "policy")
    if brief.joins:
        return asked.model_copy(
            update={"joins": brief.joins, "branches": brief.task.earlier_branches}
        )
    binding = goal.traits_of("edit_file").binding
    return asked.model_copy(
        update={"edits": goal.edits, "changes_nothing": not goal.edits, "binding": binding}
    )


def hand_over(goal: GoalRun, brief: Brief, reason: Failure) -> CodingRequested:
    """Asks for a branch with the change as it is. Nothing runs, so no terms can have changed."""
    return verification(goal, brief).model_copy(update={"unchecked": reason, "binding": None})


def not_passing(cause: str) -> Failure:
    """The reason for `hand_over` if the check has failed. Of its output, the end says most."""
    verdict, _, output = cause.partition("\n")
    if len(output := " ".join(output.split())) > _SHOWN_OUTPUT:
        output = f"…{output[-_SHOWN_OUTPUT:]}"
    return Failure(kind="incomplete", message=f"{shortened(verdict, 900)} {output}".strip())


def as_result(ending: CodingCompleted | CodingFailed) -> ToolCompleted | ToolFailed:
    if isinstance(ending, CodingFailed):
        return ToolFailed(reply_to=ending.reply_to, failure=ending.failure)
    lines = [
        f"{ending.agent} has made the change on the branch {ending.branch}, which is not pushed.",
        ending.verdict,
        ending.remark,
        f"Changed files: {shortened(', '.join(ending.files), 2000)}",
        shortened(ending.diff, _SHOWN_DIFF),
    ]
    text = "\n".join(filter(None, lines))
    return ToolCompleted(reply_to=ending.reply_to, result=text, artifacts=artifacts_of(ending))


def gap_in(ending: Event) -> Gap | None:
    """A change to the tests, or to code without any, may be as asked, and so fails no task."""
    if not isinstance(ending, CodingCompleted):
        return None
    text = f"The branch {ending.branch}: {ending.verdict}"
    if not ending.unchecked and (ending.only_with_own_tests or ending.goes_unnoticed):
        return Gap(text=text, fails=False)
    if ending.unchecked or ending.progress:
        version = artifacts_of(ending)[0].version
        return Gap(text=text, fails=bool(ending.unchecked), red_check_of=version)
    return None


def artifacts_of(job: CodingCompleted, tool: str = CHANGE_CODE) -> tuple[Artifact, ...]:
    diff = job.diff[:_LONGEST_DIFF]
    if diff != job.diff:
        diff += "\n[The rest of the diff is on the branch.]"
    version = {"name": job.branch, "commit": job.commit}
    found: list[Json] = [
        {"kind": "branch", **version, "url": job.repository, "changed": True},
        {"kind": "diff", **version, "title": job.verdict, "text": diff},
        *({"kind": "file", "name": file, "changed": True} for file in job.files[:_MOST_FILES]),
    ]
    if check := job.verification:
        told = {"title": check.command, "text": check.output}
        if job.only_with_own_tests or job.goes_unnoticed or job.unofficial or job.progress:
            shown = job.old_tests if job.old_tests and job.only_with_own_tests else check
            told = {"title": job.verdict, "text": f"{job.verdict}\n{shown.output}"}
        found.append({"kind": "verification", **version, **told})
    if job.url:
        found.append({"kind": "link", "name": job.url, "url": job.url})
    return tuple(Artifact(**fields, tool=tool) for fields in found)
