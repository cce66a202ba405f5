"""What a goal does next. It can ask for context, model calls and tools, but never for goals."""

import json

from shunter.runtime.errors import suggest
from shunter.runtime.prompts import Prompts
from shunter_schemas import (
    CANCELLED,
    Brief,
    CancelRequested,
    ContextFailed,
    ContextGathered,
    ContextRequested,
    Envelope,
    Event,
    Failure,
    GoalAccepted,
    GoalCompleted,
    GoalFailed,
    GoalObserved,
    GoalPlanned,
    GoalPrepared,
    GoalProgress,
    GoalStarted,
    InputIgnored,
    LlmCompleted,
    LlmFailed,
    LlmRequested,
    Message,
    PlanReply,
    ToolCall,
    ToolCompleted,
    ToolFailed,
    ToolRequested,
)

from . import requests
from .state import GoalRun

MAX_REFUSALS = 3
COMMAND_TRIES = 3
LONGEST_RESULT = 12_000
_LONGEST_ACTION = 200


def next_event(prompts: Prompts, goal: GoalRun) -> Event | None:
    """What the goal owes next, if anything."""
    if (brief := goal.brief) is None or goal.awaited:
        return None
    if brief.task.project and goal.context is None:
        lane = f"{goal.lane}-context"
        return ContextRequested(lane=lane, project=brief.task.project, reply_to=goal.route)
    if goal.refusals >= MAX_REFUSALS:
        message = "The model kept repeating tool calls, or naming tools that don't exist."
        return _failed(goal, Failure(kind="stuck", message=message))
    if goal.pending:
        return _run_or_refuse(goal, brief, goal.pending[0])
    if goal.iterations >= (limit := _iteration_limit(brief)) and not goal.command_done:
        message = f"The goal was not reached in {limit} iterations (max_iterations_per_goal)."
        if brief.direct:
            message = f"No tool call worked in {limit} tries. {goal.transcript[-1].content}"
        return _failed(goal, Failure(kind="iteration_limit", message=message))
    if brief.direct:
        return requests.command(prompts, goal, brief)
    if goal.steps is None:
        return requests.plan(prompts, goal, brief)
    return requests.act(prompts, goal, brief)


def react(goal: GoalRun, message: Envelope) -> Event:
    """The one event that records an input."""
    awaited = goal.awaited is not None and goal.awaited.route.lane == message.lane
    match event := message.data:
        case GoalStarted():
            return GoalAccepted(goal=event.goal, brief=event.brief)
        case CancelRequested() if child := goal.cancellable:
            return CancelRequested(child=child, reply_to=goal.route)
        case CancelRequested():
            return _failed(goal, CANCELLED)
        case _ if awaited and goal.cancelling:
            return _failed(goal, CANCELLED, _shown(goal, event))
        case ContextGathered() if awaited:
            return GoalPrepared(goal=goal.id, context=event.context, tools=event.tools)
        case LlmCompleted() if awaited:
            return _take_reply(goal, event)
        case ToolCompleted() if awaited:
            return GoalObserved(goal=goal.id, text=_shortened(event.result), succeeded=True)
        case ToolFailed() if awaited and event.failure.kind != "dead_letter":
            text = _shortened(f"Error: {event.failure.message}")
            return GoalObserved(goal=goal.id, text=text, succeeded=False)
        case ContextFailed() | LlmFailed() | ToolFailed() if awaited:
            return _failed(goal, event.failure, _shown(goal, event))
    return InputIgnored(input=message.type)


def give_up(goal: GoalRun, message: Envelope, failure: Failure) -> Event:
    if goal.cancellable and not goal.cancelling:
        return CancelRequested(child=goal.cancellable, reply_to=goal.route)
    return _failed(goal, failure)


def _take_reply(goal: GoalRun, reply: LlmCompleted) -> Event:
    if reply.parsed is not None:
        return GoalPlanned(goal=goal.id, steps=PlanReply.model_validate(reply.parsed).steps)
    if not reply.tool_calls:
        return GoalCompleted(goal=goal.id, result=reply.marked_text)
    if goal.command_done:  # It wants a second call; a direct command's result stands as it is.
        return GoalCompleted(goal=goal.id, result=goal.last_result or "")
    steps = len(goal.steps or ()) or 1
    return GoalProgress(
        goal=goal.id,
        step=min(goal.iterations + 1, steps),
        of=steps,
        action=", ".join(map(_describe, reply.tool_calls))[:_LONGEST_ACTION],
        message=Message(role="assistant", content=reply.text, tool_calls=reply.tool_calls),
    )


def _run_or_refuse(goal: GoalRun, brief: Brief, call: ToolCall) -> Event:
    def not_run(reason: str, *, refused: bool) -> GoalObserved:
        return GoalObserved(goal=goal.id, text=f"Error: {reason}", succeeded=False, refused=refused)

    names = [tool.name for tool in goal.tools]
    if goal.command_done:
        return not_run("This call was not run: a direct command gets one call.", refused=False)
    if call.name not in names:
        return not_run(f'There is no tool "{call.name}". {suggest(call.name, names)}', refused=True)
    if goal.has_run(call):
        reason = "You already made this very call, and its result is above. Don't repeat it."
        return not_run(reason, refused=True)
    return ToolRequested(
        call=f"{goal.lane}-tool-{len(goal.ran) + 1}",
        reply_to=goal.route,
        project=brief.task.project,
        tool=call.name,
        arguments=call.arguments,
    )


def _iteration_limit(brief: Brief) -> int:
    limit = brief.task.settings.max_iterations_per_goal
    return min(limit, COMMAND_TRIES) if brief.direct else limit


def _failed(goal: GoalRun, failure: Failure, shown: str = "") -> GoalFailed:
    return GoalFailed(goal=goal.id if goal.brief else None, failure=failure, answer=shown)


def _shown(goal: GoalRun, event: Event) -> str:
    """What the awaited call had shown of the task's answer."""
    answering = isinstance(goal.awaited, LlmRequested) and goal.awaited.channel == "answer"
    return event.response.text if answering and isinstance(event, LlmCompleted | LlmFailed) else ""


def _describe(call: ToolCall) -> str:
    arguments = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in call.arguments.items())
    return f"{call.name}({', '.join(arguments)})"


def _shortened(result: str) -> str:
    """The model gets the start of a long result; the tool's own event keeps the whole."""
    if len(result) <= LONGEST_RESULT:
        return result
    shown = result[:LONGEST_RESULT]
    lines, total = shown.count("\n"), result.count("\n") + 1
    return f"{shown}\n[Shortened: this is the first {lines:,} of {total:,} lines.]"
