"""Builds a goal's requests to models, and to the executor's own effects."""

from functools import partial
from typing import Literal

from shunter.base.text import compact, shortened
from shunter.prompting import chats, compaction
from shunter.prompting.compaction import Window
from shunter.prompting.prompts import (
    Prompts,
    bullets,
    describe_artifact,
    describe_outcomes,
    extended,
    recalled,
    reply_schema,
    user_turns,
)
from shunter.tool_calls.arguments import describe_call
from shunter.tool_calls.gaps import EDIT_TOOLS
from shunter_schemas import (
    Brief,
    CallRecord,
    Chat,
    CheckRequested,
    ContextRequested,
    Json,
    LlmRequested,
    Message,
    PlanReply,
    ReplySchema,
    ReviewReply,
    Role,
    Sampling,
    Setup,
    Task,
    ToolCall,
    ToolSearch,
)

from ..state import GoalRun
from .chat import tools_for
from .modes import ChatMode, PlannedMode

_LONGEST_ABOUT = 2000
_LONGEST_CALL = 500
_EVIDENCE = 24_000
_NO_PROJECT = "This task has no project."
_TOWARDS_AN_EDIT = (*EDIT_TOOLS, "read_file", "search_files", "ask_user", "notify_user")
_REFUSALS_IN_CHAT = 2  # After so many calls that could not run, the model must answer.


def context(goal: GoalRun, brief: Brief) -> ContextRequested:
    task, role = brief.task, brief.role
    about = f"{brief.title}\n{task.text}"
    if brief.chat:  # Every turn is offered the same tools, or its prompt would begin otherwise.
        about = (task.setup or Setup()).system_prompt or ""
        role = Role(name="chat", description="", prompt="", tools=tools_for(task))
    return ContextRequested(
        lane=f"{goal.lane}-context",
        reply_to=goal.route,
        project=task.project,
        about=about[:_LONGEST_ABOUT],
        role=role,
        chat=brief.chat,
        validator=task.structured.validator if task.structured else None,
        alone=brief.alone,
        branches=goal.branches,
        attachments=task.all_attachments,
        limit=longest_result(brief),
    )


def longest_result(brief: Brief) -> int:
    """The most characters of a tool's result that the model sees: a quarter of its context."""
    return min(max(brief.task.context_tokens, 2000), 100_000)


def needs_review(brief: Brief) -> bool:
    wanted = brief.task.settings.review_complex_goals and not (brief.direct or brief.chat)
    return wanted and brief.complexity in ("complex", "critical")


def search(goal: GoalRun, brief: Brief, query: str) -> ContextRequested:
    wish = ToolSearch(query=query, offered=tuple(tool.name for tool in goal.tools))
    lane = f"{goal.lane}-search-{goal.children.searches + 1}"
    return context(goal, brief).model_copy(update={"lane": lane, "search": wish})


def check(
    goal: GoalRun, brief: Brief, tool: str, arguments: Json, edits: tuple[ToolCall, ...]
) -> CheckRequested:
    return CheckRequested(
        lane=f"{goal.lane}-check-{goal.children.checks + 1}",
        reply_to=goal.route,
        project=brief.task.project,
        tool=tool,
        arguments=arguments,
        branches=goal.branches,
        edits=edits,
    )


def plan(prompts: Prompts, goal: GoalRun, brief: Brief) -> LlmRequested:
    tools = "\n".join(f"- {tool.name}: {tool.summary}" for tool in goal.tools) or "None."
    system = _in_role(prompts.messages("plan", tools=tools), brief)
    messages = (*system, *_assignment(prompts, goal, brief))
    return _call(
        goal, brief, "plan", Chat(messages=messages, reply_schema=reply_schema("plan", PlanReply))
    )


def step(prompts: Prompts, goal: GoalRun, brief: Brief) -> LlmRequested:
    """The tool loop's next call, or first a summary if one is due."""
    parts = windows(prompts, goal, brief)
    if due := next((window for window in parts if window.due), None):
        return _call(goal, brief, compaction.ACTION, due.summary_request(prompts))
    chat, task = parts[-1].chat, brief.task
    if brief.chat:
        return _call(goal, brief, "chat", chat, "internal" if task.structured else "answer")
    if goal.loop.must_call:
        tools = tuple(tool for tool in chat.tools if tool.name in _TOWARDS_AN_EDIT)
        chat = chat.model_copy(update={"tools": tools, "tool_choice": "required"})
    # The reply of a task's only goal may be the answer, so it is shown as it comes.
    is_final = brief.alone and task.result_schema is None and not needs_review(brief)
    return _call(goal, brief, _prompt_for(brief), chat, "answer" if is_final else "internal")


def windows(prompts: Prompts, goal: GoalRun, brief: Brief) -> list[Window]:
    """The parts of the loop's prompt that grow: a chat's earlier turns, then the goal's steps."""
    task = brief.task
    window = partial(Window, context=task.context_tokens)
    if not isinstance(goal.mode, ChatMode):
        before = Chat(messages=_loop_prompt(prompts, goal, brief), tools=goal.tools)
        return [window("goal", goal.loop.history, before, ())]
    before, earlier = _chat_prompt(prompts, goal, task), goal.mode.earlier
    opening = chats.opening(prompts, task, earlier)
    steps = (*recalled(goal.loop.history.summary, in_goal=True), *goal.loop.history.messages)
    state = compact(earlier.state) if earlier.state and earlier.state_shown else ""
    so_far = partial(window, "conversation", earlier, before, most_messages=task.history_messages)
    return [
        so_far((*opening, *steps), said_again=state),
        window("goal", goal.loop.history, so_far(opening).chat, ()),
    ]


def _prompt_for(brief: Brief) -> str:
    if not brief.direct:
        return "act"
    has_files = brief.task.project or brief.task.all_attachments
    return "answer" if brief.question and not has_files else "command"


def _loop_prompt(prompts: Prompts, goal: GoalRun, brief: Brief) -> tuple[Message, ...]:
    """What differs between goals follows the instructions and the tools, which stay cached."""
    system = prompts.messages(_prompt_for(brief), language=brief.language)
    if not isinstance(goal.mode, PlannedMode):
        text = brief.task.text
        if context := goal.context if brief.question else _context(goal, brief):
            text = prompts.text("request", context=context, request=text)
        return (*system, *_turns(prompts, brief, text))
    steps = "\n".join(f"{n}. {step}" for n, step in enumerate(goal.mode.steps or (), start=1))
    planned = [prompts.text("steps", steps=steps)] if steps else []
    return (*_in_role(system, brief), *_assignment(prompts, goal, brief, *planned))


def _context(goal: GoalRun, brief: Brief) -> str:
    return "\n\n".join(filter(None, ["" if brief.task.project else _NO_PROJECT, goal.context]))


def _chat_prompt(prompts: Prompts, goal: GoalRun, task: Task) -> Chat:
    shape, may_call = None, goal.loop.refusals < _REFUSALS_IN_CHAT
    if task.structured and (schema := task.structured.json_schema):
        shape = ReplySchema(
            name="reply", json_schema=schema, enforced=not (goal.tools and may_call)
        )
    return Chat(
        messages=chats.instructions(prompts, task),
        tools=goal.tools,
        tool_choice="auto" if may_call else "none",
        reply_schema=shape,
        sampling=Sampling(temperature=task.setup.temperature) if task.setup else None,
    )


def review(prompts: Prompts, goal: GoalRun, brief: Brief, draft: str) -> LlmRequested:
    """The reviewer sees what the tools gave, and none of the thoughts that led to the draft."""
    calls = [call for message in goal.loop.transcript for call in message.tool_calls]
    results = [message.content for message in goal.loop.transcript if message.role == "tool"]
    share = _EVIDENCE // max(len(calls), 1)
    evidence = "\n\n".join(
        f"### {shortened(describe_call(call.name, call.arguments), _LONGEST_CALL)}\n"
        + shortened(result, max(share, 200))
        for call, result in zip(calls, results, strict=True)
    )
    report = prompts.text("evidence", calls=evidence or "None.", result=draft)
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
        project=_context(goal, brief),
    )
    return _turns(prompts, brief, text, *more)


def _turns(prompts: Prompts, brief: Brief, text: str, *more: str) -> tuple[Message, ...]:
    parts = [text]
    if brief.earlier_failure is not None:
        parts.append(prompts.text("simpler", failure=brief.earlier_failure))
    if brief.earlier_results:
        parts.append(prompts.text("found", results=brief.earlier_results))
    if brief.messages:
        parts.append(prompts.text("steer", messages=bullets(brief.messages)))
    if brief.earlier_records:
        done = "\n".join(map(_describe_record, brief.earlier_records))
        parts.append(prompts.text("already_done", deeds=done))
    return user_turns(brief.task, "\n\n".join([*parts, *more]))


def _describe_record(record: CallRecord) -> str:
    call = shortened(describe_call(record.tool, record.arguments), _LONGEST_CALL)
    return f"- {call}: {record.told}"


def _call(
    goal: GoalRun,
    brief: Brief,
    action: str,
    chat: Chat,
    channel: Literal["answer", "internal"] = "internal",
) -> LlmRequested:
    return LlmRequested(
        call=f"{goal.lane}-call-{goal.children.calls + 1}",
        reply_to=goal.route,
        action=action,
        chat=chat,
        channel=channel,
        priority=brief.task.priority,
        complexity=brief.complexity,
        topic=brief.topic,
        model=brief.task.named_model,
        tier=brief.role.tier if brief.role else None,
        project=brief.task.project,
    )
