"""What a goal asks of a model."""

from typing import Literal

from shunter.runtime.prompts import Prompts, describe_outcomes, reply_schema, user_turns
from shunter_schemas import Brief, Chat, LlmRequested, Message, PlanReply

from .state import GoalRun

_NO_PROJECT = "This task has no project, so there are no files to read."


def plan(prompts: Prompts, goal: GoalRun, brief: Brief) -> LlmRequested:
    tools = "\n".join(f"- {tool.name}: {tool.description}" for tool in goal.tools) or "None."
    chat = Chat(
        messages=(*prompts.messages("plan", tools=tools), *_assignment(prompts, goal, brief)),
        reply_schema=reply_schema("plan", PlanReply),
    )
    return _call(goal, brief, "plan", chat, "internal")


def act(prompts: Prompts, goal: GoalRun, brief: Brief) -> LlmRequested:
    steps = "\n".join(f"{n}. {step}" for n, step in enumerate(goal.steps or (), start=1))
    system = prompts.messages("act", language=brief.language, steps=steps)
    messages = (*system, *_assignment(prompts, goal, brief), *goal.transcript)
    return _call(goal, brief, "act", Chat(messages=messages, tools=goal.tools), "internal")


def command(prompts: Prompts, goal: GoalRun, brief: Brief) -> LlmRequested:
    """A direct command's turn: first to choose its tool call, then to report the result."""
    system = prompts.messages(
        "command", language=brief.language, project=goal.context or _NO_PROJECT
    )
    messages = (*system, *_turns(prompts, brief, brief.task.text), *goal.transcript)
    if goal.tools and not goal.command_done:
        return _call(goal, brief, "command", Chat(messages=messages, tools=goal.tools), "internal")
    chat = Chat(messages=messages, tools=goal.tools, tool_choice="none")
    return _call(goal, brief, "command", chat, "answer")


def _assignment(prompts: Prompts, goal: GoalRun, brief: Brief) -> tuple[Message, ...]:
    text = prompts.text(
        "goal",
        request=brief.task.text,
        goal=brief.title,
        inputs=describe_outcomes(brief.inputs),
        project=goal.context or _NO_PROJECT,
    )
    return _turns(prompts, brief, text)


def _turns(prompts: Prompts, brief: Brief, text: str) -> tuple[Message, ...]:
    if brief.earlier_failure is not None:
        text += "\n\n" + prompts.text("simpler", failure=brief.earlier_failure)
    return user_turns(brief.task, text)


def _call(
    goal: GoalRun, brief: Brief, action: str, chat: Chat, channel: Literal["answer", "internal"]
) -> LlmRequested:
    return LlmRequested(
        call=f"{goal.lane}-call-{goal.calls + 1}",
        reply_to=goal.route,
        action=action,
        chat=chat,
        channel=channel,
        priority=brief.task.priority,
        complexity=brief.complexity,
        topic=brief.topic,
        project=brief.task.project,
    )
