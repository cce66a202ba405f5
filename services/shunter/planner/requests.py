"""What the planner asks of models and executors."""

from typing import Literal

from shunter.runtime.prompts import Prompts, describe_outcomes, reply_schema, user_turns
from shunter_schemas import (
    PLAN,
    Brief,
    Chat,
    DecomposeReply,
    GoalStarted,
    LlmRequested,
    Message,
    Task,
    TaskAccepted,
)

from .state import Plan, PlannedGoal


def answer(prompts: Prompts, plan: Plan) -> LlmRequested:
    task, triage = _known(plan)
    system = prompts.messages("answer", language=triage.language)
    return _call(plan, "answer", Chat(messages=(*system, *user_turns(task, task.text))), "answer")


def decompose(prompts: Prompts, plan: Plan) -> LlmRequested:
    task, _ = _known(plan)
    messages = [
        *prompts.messages("decompose", max_goals=task.settings.max_goals),
        *user_turns(task, task.text),
    ]
    for refusal in plan.refusals:
        again = prompts.text("decompose_again", problems="\n".join(refusal.problems))
        messages.append(Message(role="assistant", content=refusal.reply))
        messages.append(Message(role="user", content=again))
    chat = Chat(messages=tuple(messages), reply_schema=reply_schema("decompose", DecomposeReply))
    return _call(plan, "decompose", chat, "internal")


def conclude(prompts: Prompts, plan: Plan) -> LlmRequested:
    task, triage = _known(plan)
    report = prompts.text("outcomes", request=task.text, outcomes=describe_outcomes(plan.outcomes))
    system = prompts.messages("conclude", language=triage.language)
    return _call(plan, "conclude", Chat(messages=(*system, *user_turns(task, report))), "answer")


def start(plan: Plan, goal: PlannedGoal) -> GoalStarted:
    task, triage = _known(plan)
    brief = Brief(
        task=Task(**{name: getattr(task, name) for name in Task.model_fields}),
        title=goal.spec.title,
        complexity=goal.spec.complexity,
        topic=goal.spec.topic,
        language=triage.language,
        direct=plan.direct,
        inputs=tuple(needed.outcome for needed in plan.needed_by(goal)),
        earlier_failure=goal.failure.message if goal.failure else None,
    )
    return GoalStarted(goal=goal.id, lane=goal.next_lane, attempt=goal.attempts + 1, brief=brief)


def _call(
    plan: Plan, action: str, chat: Chat, channel: Literal["answer", "internal"]
) -> LlmRequested:
    task, triage = _known(plan)
    return LlmRequested(
        call=f"plan-call-{plan.calls + 1}",
        reply_to=PLAN,
        action=action,
        chat=chat,
        channel=channel,
        priority=task.priority,
        complexity=triage.complexity,
        topic=triage.topic,
        project=task.project,
    )


def _known(plan: Plan) -> tuple[Task, TaskAccepted]:
    assert plan.task, "nothing is asked for a task that was never submitted"
    assert plan.triage, "nothing is asked before triage"
    return plan.task, plan.triage
