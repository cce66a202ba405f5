"""A call of `change_code` as a coding job, and the job's end as the call's result."""

from shunter.base.text import shortened
from shunter_schemas import (
    Artifact,
    Brief,
    CodingCompleted,
    CodingFailed,
    CodingRequested,
    Edits,
    Event,
    Gap,
    Json,
    ToolCompleted,
    ToolFailed,
)

from .builtin.goal_tools import CHANGE_CODE
from .state import GoalRun

_LONGEST_DIFF = 100_000
_MOST_FILES = 500
_SHOWN_DIFF = 6000


def request(goal: GoalRun, brief: Brief, arguments: Json, approval: str) -> CodingRequested:
    assert brief.task.project, "the tool is offered only with a project"
    return CodingRequested(
        **arguments,
        job=f"{goal.lane}-job-{goal.children.jobs + 1}",
        reply_to=goal.route,
        project=brief.task.project,
        branches=goal.branches,
        complexity=brief.complexity,
        priority=brief.task.priority,
        leave=approval,
        binding=goal.traits_of(CHANGE_CODE).binding,
    )


def verification(goal: GoalRun, brief: Brief, edits: Edits) -> CodingRequested:
    """The goal's own edits, which are approved already, end as a job's change does."""
    about = brief.task.text if brief.direct else brief.title
    asked = request(goal, brief, {"instructions": shortened(about, 2000)}, "policy")
    return asked.model_copy(update={"edits": edits, "binding": goal.traits_of("edit_file").binding})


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
    """Changing the tests may be just what was asked for, so this alone fails no task."""
    if isinstance(ending, CodingCompleted) and ending.only_with_own_tests:
        return Gap(text=f"The branch {ending.branch}: {ending.verdict}", fails=False)
    return None


def artifacts_of(job: CodingCompleted, tool: str = CHANGE_CODE) -> tuple[Artifact, ...]:
    diff = job.diff[:_LONGEST_DIFF]
    if diff != job.diff:
        diff += "\n[The rest of the diff is on the branch.]"
    found: list[Json] = [
        {"kind": "branch", "name": job.branch, "url": job.repository, "changed": True},
        {"kind": "diff", "name": job.branch, "text": diff},
        *({"kind": "file", "name": file, "changed": True} for file in job.files[:_MOST_FILES]),
    ]
    if check := job.verification:
        doubted = job.old_tests if job.only_with_own_tests else check if job.unofficial else None
        told = {"title": check.command, "text": check.output}
        if doubted:
            told = {"title": job.verdict, "text": f"{job.verdict}\n{doubted.output}"}
        found.append({"kind": "verification", "name": job.branch, **told})
    if job.url:
        found.append({"kind": "link", "name": job.url, "url": job.url})
    return tuple(Artifact(**fields, tool=tool) for fields in found)
