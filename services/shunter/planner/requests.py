"""Builds the planner's requests to models and executors."""

from copy import deepcopy
from typing import Literal

from shunter.base.text import compact
from shunter.prompting.prompts import (
    Prompts,
    bullets,
    describe_outcomes,
    extended,
    reply_schema,
    user_turns,
)
from shunter_schemas import (
    PLAN,
    ActionCall,
    Brief,
    Chat,
    DecomposeReply,
    GoalStarted,
    LlmRequested,
    Message,
    ReplySchema,
    Role,
    Task,
    TaskAccepted,
)
from shunter_schemas.artifacts import merged

from .graph import JOIN
from .state import Plan, PlannedGoal


def action(plan: Plan, call: ActionCall) -> LlmRequested:
    """Its caller is a program that waits, so it is refused rather than put to a person."""
    request = _call(plan, call.name, call.chat, "answer")
    return request.model_copy(update={"model": call.tier, "agent": call.name, "unattended": True})


def decompose(prompts: Prompts, plan: Plan) -> LlmRequested:
    task, _ = _known(plan)
    system = prompts.messages("decompose", max_goals=task.settings.max_goals)
    roles = "\n".join(f"- {role.name}: {role.description}" for role in prompts.roles.values())
    if agents := ", ".join(agent.summary for agent in task.agents):
        system = extended(system, prompts.text("coding_agents", agents=agents))
    messages = [
        *extended(system, prompts.text("choose_role", roles=roles)),
        *user_turns(task, _request(prompts, plan)),
    ]
    for refusal in plan.refusals:
        again = prompts.text("decompose_again", problems="\n".join(refusal.problems))
        messages.append(Message(role="assistant", content=refusal.reply))
        messages.append(Message(role="user", content=again))
    chat = Chat(messages=tuple(messages), reply_schema=_goals_schema(prompts))
    return _call(plan, "decompose", chat, "internal")


def conclude(prompts: Prompts, plan: Plan) -> LlmRequested:
    task, triage = _known(plan)
    outcomes, shape = describe_outcomes(plan.outcomes), None
    report = prompts.text("outcomes", request=_request(prompts, plan), outcomes=outcomes)
    if task.result_schema is not None:
        shape = ReplySchema(name="result", json_schema=task.result_schema)
        report += "\n\n" + prompts.text("reply_once", schema=compact(task.result_schema))
    system = prompts.messages("conclude", language=triage.language)
    chat = Chat(messages=(*system, *user_turns(task, report)), reply_schema=shape)
    return _call(plan, "conclude", chat, "answer")


def _request(prompts: Prompts, plan: Plan) -> str:
    added = [prompts.text("steer", messages=bullets(plan.messages))] if plan.messages else []
    return "\n\n".join([_known(plan)[0].text, *added])


def start(prompts: Prompts, plan: Plan, goal: PlannedGoal) -> GoalStarted:
    task, triage = _known(plan)
    inputs = plan.needed_by(goal)
    others = (other for other in plan.goals if other not in (goal, *inputs))
    brief = Brief(
        task=task,
        title=goal.spec.title,
        complexity=goal.spec.complexity,
        topic=goal.spec.topic,
        language=triage.language,
        direct=plan.direct and triage.kind != "chat",
        question=plan.direct and triage.kind == "simple_query",
        only_asks=triage.wants == "answer",
        chat=triage.kind == "chat",
        inputs=tuple(needed.outcome for needed in inputs),
        shared=merged(artifact for other in others for artifact in other.artifacts),
        branches=(*task.earlier_branches, *plan.branches_for(goal)),
        joins=plan.branches_for(goal) if goal.id == JOIN else (),
        last_attempt=goal.attempts + 1 >= goal.most_attempts or triage.kind == "simple_query",
        earlier_failure=goal.failure.message if goal.failure else None,
        earlier_records=goal.records,
        earlier_gaps=goal.gaps,
        earlier_results=goal.results,
        edits=goal.edits,
        messages=plan.messages,
        later_writes=plan.task.fork.later_writes if plan.task and plan.task.fork else (),
        role=None if plan.direct else prompts.roles.get(goal.spec.role, _gone(goal.spec.role)),
        alone=len(plan.goals) == 1,
    )
    return GoalStarted(goal=goal.id, lane=goal.next_lane, attempt=goal.attempts + 1, brief=brief)


def _goals_schema(prompts: Prompts) -> ReplySchema:
    """A role that doesn't exist breaks the schema, so the model is asked to repair its reply."""
    schema = deepcopy(reply_schema("decompose", DecomposeReply).json_schema)
    schema["$defs"]["Goal"]["properties"]["role"]["enum"] = list(prompts.roles)
    return ReplySchema(name="decompose", json_schema=schema)


def _gone(role: str) -> Role:
    """Stands in for a role whose file was removed during the task. It widens nothing."""
    return Role(name=role, description="", prompt="", tools=())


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
        model=task.model,
    )


def _known(plan: Plan) -> tuple[Task, TaskAccepted]:
    assert plan.task, "nothing is asked for a task that was never submitted"
    assert plan.triage, "nothing is asked before triage"
    return plan.task.task.model_copy(update={"history": plan.triage.history}), plan.triage
