"""What a goal asks of a model, and of the executor's own effects."""

from typing import Literal

from shunter.runtime.arguments import describe_call
from shunter.runtime.prompts import (
    Prompts,
    describe_artifact,
    describe_outcomes,
    extended,
    reply_schema,
    user_turns,
)
from shunter.runtime.text import shortened
from shunter_schemas import (
    Brief,
    Chat,
    ContextRequested,
    LlmRequested,
    Message,
    PlanReply,
    ReviewReply,
    ToolSearch,
)

from .state import GoalRun

_LONGEST_ABOUT = 2000
_LONGEST_CALL = 500
_EVIDENCE = 24_000


def context(goal: GoalRun, brief: Brief) -> ContextRequested:
    return ContextRequested(
        lane=f"{goal.lane}-context",
        reply_to=goal.route,
        project=brief.task.project,
        about=f"{brief.title}\n{brief.task.text}"[:_LONGEST_ABOUT],
        role=brief.role,
        alone=brief.alone,
        branches=goal.branches,
    )


def search(goal: GoalRun, brief: Brief, query: str) -> ContextRequested:
    wish = ToolSearch(query=query, offered=tuple(tool.name for tool in goal.tools))
    lane = f"{goal.lane}-search-{goal.searches + 1}"
    return context(goal, brief).model_copy(update={"lane": lane, "search": wish})


def plan(prompts: Prompts, goal: GoalRun, brief: Brief) -> LlmRequested:
    tools = "\n".join(f"- {tool.name}: {tool.summary}" for tool in goal.tools) or "None."
    system = _in_role(prompts.messages("plan", tools=tools), brief)
    messages = (*system, *_assignment(prompts, goal, brief))
    return _call(
        goal, brief, "plan", Chat(messages=messages, reply_schema=reply_schema("plan", PlanReply))
    )


def act(prompts: Prompts, goal: GoalRun, brief: Brief) -> LlmRequested:
    steps = "\n".join(f"{n}. {step}" for n, step in enumerate(goal.steps or (), start=1))
    system = _in_role(prompts.messages("act", language=brief.language, steps=steps), brief)
    messages = (*system, *_assignment(prompts, goal, brief), *goal.transcript)
    return _call(goal, brief, "act", Chat(messages=messages, tools=goal.tools))


def command(prompts: Prompts, goal: GoalRun, brief: Brief) -> LlmRequested:
    """A direct command's turn: first to choose its tool call, then to report the result."""
    system = prompts.messages("command", language=brief.language, project=goal.context)
    messages = (*system, *_turns(prompts, brief, brief.task.text), *goal.transcript)
    if not goal.command_done:
        # With next to no tools the reply is likely to be the answer, so it is shown as it comes.
        outside = goal.equipment.others or any("__" in tool.name for tool in goal.tools)
        chat = Chat(messages=messages, tools=goal.tools)
        return _call(
            goal, brief, "command", chat, "internal" if brief.task.project or outside else "answer"
        )
    chat = Chat(messages=messages, tools=goal.tools, tool_choice="none")
    return _call(goal, brief, "command", chat, "answer")


def review(prompts: Prompts, goal: GoalRun, brief: Brief) -> LlmRequested:
    """The reviewer sees what the tools gave, and none of the thoughts that led to the draft."""
    calls = [call for message in goal.transcript for call in message.tool_calls]
    results = [message.content for message in goal.transcript if message.role == "tool"]
    share = _EVIDENCE // max(len(calls), 1)
    evidence = "\n\n".join(
        f"### {shortened(describe_call(call.name, call.arguments), _LONGEST_CALL)}\n"
        + shortened(result, max(share, 200))
        for call, result in zip(calls, results, strict=True)
    )
    report = prompts.text("evidence", calls=evidence or "None.", result=goal.draft)
    messages = (*prompts.messages("review"), *_assignment(prompts, goal, brief, report))
    chat = Chat(messages=messages, reply_schema=reply_schema("review", ReviewReply))
    return _call(goal, brief, "review", chat)


def _in_role(system: tuple[Message, ...], brief: Brief) -> tuple[Message, ...]:
    return extended(system, brief.role.prompt) if brief.role else system


def _assignment(prompts: Prompts, goal: GoalRun, brief: Brief, *more: str) -> tuple[Message, ...]:
    inputs = [describe_outcomes(brief.inputs)]
    if brief.shared:
        inputs += ["\n### Found by other goals", *map(describe_artifact, brief.shared)]
    text = prompts.text(
        "goal",
        request=brief.task.text,
        goal=brief.title,
        inputs="\n".join(inputs),
        project=goal.context,
    )
    return _turns(prompts, brief, text, *more)


def _turns(prompts: Prompts, brief: Brief, text: str, *more: str) -> tuple[Message, ...]:
    parts = [text]
    if brief.earlier_failure is not None:
        parts.append(prompts.text("simpler", failure=brief.earlier_failure))
    if brief.earlier_deeds:
        deeds = (
            f"- {shortened(describe_call(deed.tool, deed.arguments), _LONGEST_CALL)}: {deed.told}"
            for deed in brief.earlier_deeds
        )
        parts.append(prompts.text("already_done", deeds="\n".join(deeds)))
    return user_turns(brief.task, "\n\n".join([*parts, *more]))


def _call(
    goal: GoalRun,
    brief: Brief,
    action: str,
    chat: Chat,
    channel: Literal["answer", "internal"] = "internal",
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
        tier=brief.role.tier if brief.role else None,
        project=brief.task.project,
    )
