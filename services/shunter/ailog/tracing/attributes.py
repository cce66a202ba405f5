"""Names and attributes of spans, by OpenTelemetry's conventions for GenAI where they have any."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shunter_schemas import (
    TRIAGE,
    ApprovalDecided,
    ApprovalRequested,
    AttemptReport,
    Charge,
    Claim,
    CodingRequested,
    CodingStarted,
    Event,
    GoalStarted,
    Json,
    LlmRequested,
    LlmStarted,
    Message,
    Request,
    Response,
    TaskAccepted,
    TaskClosed,
    TaskSubmitted,
    ToolCompleted,
    ToolRequested,
)

_OPERATION = "gen_ai.operation.name"
_LONGEST_TEXT = 16_384
# Where litellm's name for a provider is not the conventions' name.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "ollama_chat": "ollama",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}


class Description(NamedTuple):
    name: str
    facts: Json
    """One that is None is left out."""
    content: Callable[[], Json] = dict
    """All that a user, a model or a tool wrote. It is sent only on request."""


def of_task(plan: Sequence[Event]) -> Description:
    task = plan[0]
    assert isinstance(task, TaskSubmitted)
    kind = next((event.kind for event in plan if isinstance(event, TaskAccepted)), "task")
    closing = next((event for event in plan if isinstance(event, TaskClosed)), None)
    facts = {
        _OPERATION: "invoke_workflow",
        "gen_ai.workflow.name": kind,
        "gen_ai.conversation.id": task.conversation,
        "shunter.project": task.project,
        "shunter.priority": task.priority,
        "shunter.state": closing and closing.type.removeprefix("task."),
    }
    asked = Message(role="user", content=task.text)
    answer = Response(text=closing.answer if closing else "")
    return Description(f"invoke_workflow {kind}", facts, lambda: _exchange([asked], answer))


def of_lane(lane: str, opener: Event) -> Description:
    match opener:
        case GoalStarted(brief=brief):
            agent = brief.role.name if brief.role else "executor"
            facts: Json = {_OPERATION: "invoke_agent", "gen_ai.agent.name": agent}
            facts["shunter.attempt"] = opener.attempt
            return Description(
                f"invoke_agent {agent}", facts, lambda: {"shunter.goal": cut(brief.title)}
            )
        case LlmRequested():
            facts = {"shunter.priority": opener.priority, "shunter.project": opener.project}
            return Description(f"call {opener.action}", facts)
        case ToolRequested():
            return Description(f"tool {opener.tool}", {})
        case CodingRequested():
            return Description("coding job", {"shunter.project": opener.project})
        case Request():
            return Description(opener.type.partition(".")[0], {})
    return Description("triage" if lane == TRIAGE.lane else "wait for turn", {})


def of_attempt(request: Request, claim: Claim, end: Event) -> Description:
    facts: Json = {"shunter.attempt": claim.attempt}
    if isinstance(end, Charge) and end.cost_usd is not None:
        facts["shunter.cost_usd"] = float(end.cost_usd)
    match request, claim:
        case _, LlmStarted() as call:
            return _model_call(
                call, end.response if isinstance(end, AttemptReport) else Response(), facts
            )
        case ToolRequested(tool=tool, arguments=arguments), _:
            result = cut(end.result) if isinstance(end, ToolCompleted) else None
            return Description(
                f"execute_tool {tool}",
                facts | {_OPERATION: "execute_tool", "gen_ai.tool.name": tool},
                lambda: {
                    "gen_ai.tool.call.arguments": cut(_json(arguments)),
                    "gen_ai.tool.call.result": result,
                },
            )
        case CodingRequested(instructions=text), CodingStarted(agent=agent):
            return Description(
                f"invoke_agent {agent}",
                facts | {_OPERATION: "invoke_agent", "gen_ai.agent.name": agent},
                lambda: _exchange([Message(role="user", content=text)], Response()),
            )
    return Description("attempt", facts)


def of_approval(request: ApprovalRequested, end: Event) -> Description:
    decision = end.decision if isinstance(end, ApprovalDecided) else None
    return Description(
        f"approval {request.action_type}",
        {"shunter.risk": request.risk, "shunter.decision": decision},
        lambda: {"shunter.description": cut(request.description)},
    )


def cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"


def _model_call(call: LlmStarted, response: Response, facts: Json) -> Description:
    provider, _, model = call.model_id.partition("/")
    chat, usage, model = call.chat, response.usage, model or provider
    operation = "embeddings" if chat.embedding else "chat"
    facts = facts | {
        _OPERATION: operation,
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model,
        "gen_ai.response.model": response.model_version,
        "gen_ai.usage.input_tokens": usage and usage.prompt_tokens,
        "shunter.model": call.model,
        "shunter.tier": call.tier,
    }
    if not chat.embedding:
        facts |= {
            "gen_ai.request.temperature": call.temperature,
            "gen_ai.request.max_tokens": call.max_output_tokens,
            "gen_ai.output.type": "json" if chat.reply_schema else "text",
            "gen_ai.response.finish_reasons": [r] if (r := response.finish_reason) else None,
            "gen_ai.usage.output_tokens": usage and usage.completion_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage and usage.cached_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage and usage.cache_write_tokens,
        }
    return Description(f"{operation} {model}", facts, lambda: _exchange(chat.messages, response))


def _exchange(messages: Sequence[Message], reply: Response) -> Json:
    """Both sides, as JSON in the conventions' shape."""
    thought = [{"type": "reasoning", "content": cut(reply.reasoning)}] if reply.reasoning else []
    calls = [_tool_call(call.id, call.name, call.arguments) for call in reply.tool_calls]
    parts = [*thought, *_text(reply.text), *calls]
    output = {"role": "assistant", "parts": parts, "finish_reason": reply.finish_reason or "stop"}
    return {
        "gen_ai.input.messages": _json([{"role": m.role, "parts": _parts(m)} for m in messages]),
        "gen_ai.output.messages": _json([output]) if parts else None,
    }


def _parts(message: Message) -> list[Json]:
    if message.role == "tool":
        answer = {"id": message.tool_call_id, "response": cut(message.content)}
        return [{"type": "tool_call_response", **answer}]
    calls = [_tool_call(call.id, call.name, _json(call.arguments)) for call in message.tool_calls]
    return [*_text(message.content), *calls]


def _text(text: str) -> list[Json]:
    return [{"type": "text", "content": cut(text)}] if text else []


def _tool_call(id: str, name: str, arguments: str) -> Json:
    return {"type": "tool_call", "id": id, "name": name, "arguments": cut(arguments)}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
