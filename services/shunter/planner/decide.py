"""A task's decisions."""

import re
from collections.abc import Sequence
from typing import Any

from shunter.base.text import compact, parse_json, shortened
from shunter.config.tuning import Tuning
from shunter.prompting.prompts import Prompts
from shunter.tool_calls.gaps import CUT_OFF
from shunter_schemas import (
    PLAN,
    CancelConfirmed,
    CancelRequested,
    DeadLetter,
    DecomposeReply,
    Envelope,
    Event,
    Failure,
    Gap,
    Goal,
    GoalAdded,
    GoalCompleted,
    GoalFailed,
    GoalSettled,
    GoalSkipped,
    GoalSteered,
    GoalWork,
    InputIgnored,
    LlmCompleted,
    LlmFailed,
    PlanRefused,
    StructuredReply,
    Task,
    TaskAccepted,
    TaskCancelled,
    TaskCompleted,
    TaskFailed,
    TaskPlanned,
    TaskStopping,
    TaskSubmitted,
    TaskTriaged,
    TimerFired,
    TimerSet,
    TriageFailed,
)
from shunter_schemas.artifacts import branch_name

from . import requests
from .graph import JOIN, problems_with
from .state import Plan

MAX_REFUSED_PLANS = 3
_STOP, _REPLY = "stop", "reply"  # The timers.
_CUT_OFF = Failure(
    kind="unparsable",
    code="cut_off",
    message="The reply was cut off by the output limit. Raise the action's max_tokens, or the "
    "model's max_output_tokens.",
)
_LANGUAGE_NAME = re.compile(r"\w+([ (-]+\w+\)?){0,2}")


def next_event(prompts: Prompts, tuning: Tuning, plan: Plan) -> Event | None:
    """The next event that the plan must append, if any."""
    if plan.stopping:
        return _next_towards_stop(plan, plan.stopping, tuning.cancel_deadline)
    if plan.task and (timer := plan.task.timer) and timer.name not in plan.timers:
        return timer
    if plan.triage is None or plan.awaited:
        return None
    if plan.task and plan.task.action:
        return requests.action(plan, plan.task.action)
    if (seconds := _timeout(plan)) and _REPLY not in plan.timers:
        return TimerSet(name=_REPLY, seconds=seconds, owner=PLAN)
    if not plan.goals:
        return _next_towards_goals(prompts, plan)
    if fatal := _dead_letter_in(plan):
        return TaskStopping(failure=fatal)
    if blocked := plan.first_blocked():
        goal, dependency = blocked
        return GoalSkipped(goal=goal.id, because=dependency.id)
    if ready := plan.first_ready():
        return requests.start(prompts, plan, ready)
    for goal in plan.goals:
        if goal.running and goal.told < len(plan.messages):
            return GoalSteered(goal=goal.id, lane=goal.running.lane, messages=plan.messages)
    return None if plan.children else _ending(prompts, plan)


def react(plan: Plan, message: Envelope) -> Event:
    """The one event that records an input."""
    goal = plan.goal_in(message.lane)
    awaited = plan.awaited is not None and plan.awaited.lane == message.lane
    match event := message.data:
        case GoalCompleted() if goal:
            return GoalSettled(goal=goal.id, result=event.result, **_work_of(event))
        case GoalFailed() if goal:
            ending = {"result": event.answer, "failure": event.failure}
            return GoalSettled(goal=goal.id, **ending | _work_of(event))
        case DeadLetter() if plan.task and not plan.stopping:
            return TaskStopping(failure=event.failure)
        case TimerFired() if event.name == _STOP and plan.stopping:
            return _closing(plan, plan.stopping)
        case TimerFired() if event.name == _REPLY and not plan.stopping:
            late = f"There was no usable reply within the timeout of {_timeout(plan):g} s."
            return TaskStopping(failure=Failure(kind="timed_out", message=late))
        case TimerFired() if plan.task and plan.task.deadline and not plan.stopping:
            late = f"The task did not end by its deadline ({plan.task.deadline})."
            return TaskStopping(failure=Failure(kind="timed_out", message=late))
        case _ if awaited and plan.stopping:
            return CancelConfirmed(child=message.lane, answer=_shown(plan, event))
        case TaskTriaged() if awaited and plan.task:
            return _accept(plan.task, event)
        case TriageFailed() | LlmFailed() if awaited:
            return _closing(plan, event.failure, _shown(plan, event))
        case LlmCompleted() if awaited and _decomposing(plan) and plan.task:
            return _check_goals(plan.task, event)
        case LlmCompleted(cut=True) if awaited and plan.task and _wants_a_value(plan.task):
            return _closing(plan, _CUT_OFF, event.text)
        case LlmCompleted() if awaited:
            return _answered(plan, event.marked_text, [CUT_OFF] if event.cut else [])
    return InputIgnored(input=message.type)


def give_up(plan: Plan, message: Envelope, failure: Failure) -> Event:
    if child := plan.first_not_told_to_stop():
        return CancelRequested(child=child, reply_to=PLAN)
    return _closing(plan, failure)


def _accept(task: TaskSubmitted, triaged: TaskTriaged) -> TaskAccepted:
    language = task.settings.language
    if language == "auto":
        # It goes into system prompts, and a weak model may have written a remark instead.
        is_name = _LANGUAGE_NAME.fullmatch(triaged.language)
        language = triaged.language if is_name else "the user's own"
    return TaskAccepted(**dict(triaged) | {"language": language})


def _next_towards_goals(prompts: Prompts, plan: Plan) -> Event:
    if len(plan.refusals) < MAX_REFUSED_PLANS:
        return requests.decompose(prompts, plan)
    problems = " ".join(plan.refusals[-1].problems)
    message = f"The model gave no usable goals in {MAX_REFUSED_PLANS} tries. {problems}"
    return _closing(plan, Failure(kind="invalid_plan", message=message))


def _check_goals(task: TaskSubmitted, reply: LlmCompleted) -> Event:
    goals = DecomposeReply.model_validate(reply.parsed).goals
    if problems := problems_with(goals, task.settings.max_goals):
        return PlanRefused(reply=reply.text, problems=tuple(problems))
    return TaskPlanned(goals=goals)


def _ending(prompts: Prompts, plan: Plan) -> Event:
    """Every goal has completed, failed or been skipped."""
    if plan.direct and (failure := plan.goals[0].failure):
        return _closing(plan, failure)
    if all(goal.lost for goal in plan.goals):
        message = f"No goal was reached. {_listed(plan.gaps)}"
        return _closing(plan, Failure(kind="goals_failed", message=message))
    if unheard := plan.messages[max(goal.heard for goal in plan.goals) :]:
        added = _goal_for(plan, unheard)
        if all(goal.id != added.id for goal in plan.goals):
            return GoalAdded(goal=added)
    if joining := _goal_that_joins(plan):
        return GoalAdded(goal=joining)
    if len(plan.goals) == 1 and plan.task and plan.task.result_schema is None:
        return _answered(plan, plan.goals[0].result or "")
    return requests.conclude(prompts, plan)


def _goal_for(plan: Plan, messages: Sequence[str]) -> Goal:
    done = tuple(goal.id for goal in plan.goals if not goal.lost)
    title = shortened(" ".join(messages), 200)
    return Goal(
        id=f"message-{len(plan.messages)}", title=title, depends_on=done, complexity="simple"
    )


def _goal_that_joins(plan: Plan) -> Goal | None:
    """Goals that ran side by side have a branch each. The user gets one, checked as a whole."""
    makers = tuple(goal.id for goal in plan.last_branches.values() if not goal.lost)
    if not makers or any(goal.id == JOIN for goal in plan.goals):
        return None
    history, project = plan.triage and plan.triage.history, plan.task and plan.task.project
    conversations = history.branches.get(project or "") if history else None
    names = {branch_name(each) for each in (*plan.last_branches, conversations) if each}
    if len(makers) == 1 and (len(names) == 1 or len(plan.goals) == 1):
        return None
    title = "Put all changes on one branch, and check it"
    return Goal(id=JOIN, title=title, depends_on=makers, complexity="simple")


def _next_towards_stop(plan: Plan, reason: Failure, deadline: float) -> Event | None:
    if not plan.children:
        return _closing(plan, reason)
    if child := plan.first_not_told_to_stop():
        return CancelRequested(child=child, reply_to=PLAN)
    if _STOP not in plan.timers:
        return TimerSet(name=_STOP, seconds=deadline, owner=PLAN)
    return None


def _work_of(ending: GoalCompleted | GoalFailed) -> dict[str, Any]:
    return {name: getattr(ending, name) for name in GoalWork.model_fields}


def _wants_a_value(task: Task) -> bool:
    return task.action is not None or task.result_schema is not None


def _answered(plan: Plan, answer: str, more: Sequence[Gap] = ()) -> TaskCompleted | TaskFailed:
    """Whatever the answer claims, the task has completed only if nothing is left undone."""
    summary = _summary(plan, answer, more)
    if failed := [gap for gap in (*plan.gaps, *more) if gap.fails]:
        others = f" (And {len(failed) - 1} more.)" if len(failed) > 1 else ""
        message = f"Not all was done: {shortened(failed[0].text, 500)}{others}"
        return TaskFailed(**summary, failure=Failure(kind="incomplete", message=message))
    action, result = plan.task and plan.task.action, None
    if _structured(plan) or (plan.task and _wants_a_value(plan.task)):
        result = answer if action and not action.chat.reply_schema else parse_json(answer)
    return TaskCompleted(**summary, result=result)


def _closing(plan: Plan, failure: Failure, shown: str = "") -> Event:
    summary = _summary(plan, shown or plan.partial_answer)
    doubts = tuple(goal.doubt for goal in plan.goals if goal.doubt)
    if failure.kind == "cancelled":
        return TaskCancelled(**summary, in_doubt=doubts)
    if failure.kind == "timed_out":
        failure = failure.model_copy(update={"message": " ".join([failure.message, *doubts])})
    if (reply := _structured(plan)) and reply.fallback is not None:
        summary = _summary(plan, compact(reply.fallback))
        return TaskCompleted(**summary, result=reply.fallback, fallback=failure)
    return TaskFailed(**summary, failure=failure)


def _summary(plan: Plan, answer: str, more: Sequence[Gap] = ()) -> dict[str, Any]:
    gaps = [*plan.gaps, *more]
    in_json = _structured(plan) or (plan.task and plan.task.result_schema is not None)
    if not in_json:  # The list would break such an answer.
        answer = "\n\n".join(filter(None, [answer, _listed(gaps), _verdicts(plan, gaps)]))
    echoed = plan.task.model_dump(include={"metadata", "conversation"}) if plan.task else {}
    work = {"goals": plan.outcomes, "artifacts": plan.artifacts, "not_done": _texts(gaps)}
    return {"answer": answer, **work, **echoed}


def _structured(plan: Plan) -> StructuredReply | None:
    return plan.task.structured if plan.task else None


def _timeout(plan: Plan) -> float:
    """0 if there is none."""
    return (reply.timeout or 0) if (reply := _structured(plan)) else 0


def _texts(gaps: Sequence[Gap]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(gap.text for gap in gaps))


def _listed(gaps: Sequence[Gap]) -> str:
    return "\n".join(["Not done:", *(f"- {text}" for text in _texts(gaps))]) if gaps else ""


def _verdicts(plan: Plan, gaps: Sequence[Gap]) -> str:
    """Where the change is, and whether it has passed the check, unless a gap says so already."""
    verdicts = {each.version: each.title for each in plan.artifacts if each.kind == "diff"}
    lines = []
    for version in plan.last_branches:
        name, verdict = branch_name(version), verdicts.get(version) or ""
        if not any(gap.text == f"The branch {name}: {verdict}" for gap in gaps):
            lines.append(f"The change is on the branch {name}. {verdict}".strip())
    return "\n".join(lines)


def _dead_letter_in(plan: Plan) -> Failure | None:
    failures = (goal.failure for goal in plan.goals if goal.failure)
    return next((failure for failure in failures if failure.kind == "dead_letter"), None)


def _decomposing(plan: Plan) -> bool:
    return plan.triage is not None and plan.triage.kind == "complex_task" and not plan.goals


def _shown(plan: Plan, event: Event) -> str:
    """The part of the answer that the awaited call had shown."""
    if isinstance(event, LlmCompleted | LlmFailed) and not _decomposing(plan):
        return event.response.text
    return ""
