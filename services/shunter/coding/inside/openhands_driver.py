"""Gives OpenHands the prompt on stdin, and prints what it does as JSON lines.

Its own command exits 0 on a failure and mixes prose into its JSON, so this uses its SDK.
"""

import json
import sys
from pathlib import Path
from typing import Any

from openhands.sdk import LLM, Conversation
from openhands.sdk.event import ActionEvent, AgentErrorEvent, MessageEvent
from openhands.tools.preset.default import get_default_agent


def emit(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def report(event: Any) -> None:
    if isinstance(event, AgentErrorEvent):
        emit(kind="error", text=event.error)
    elif isinstance(event, MessageEvent) and event.source == "agent":
        _say(event.llm_message.content)
    elif isinstance(event, ActionEvent) and (action := event.action):
        _say(event.thought)
        match event.tool_name:
            case "terminal":
                emit(kind="command", text=action.command)
            case "file_editor":
                kind = "file_read" if action.command == "view" else "file_written"
                emit(kind=kind, text=action.path)
            case "finish":
                emit(kind="progress", text=action.message)


def _say(parts: Any) -> None:
    if text := "".join(getattr(part, "text", "") for part in parts):
        emit(kind="progress", text=text)


def main(prompt: str) -> None:
    agent = get_default_agent(LLM.load_from_env(), cli_mode=True)
    conversation = Conversation(agent, workspace=Path.cwd(), callbacks=[report], visualizer=None)
    try:
        conversation.send_message(prompt)
        conversation.run()
        status = conversation.state.execution_status.value
        failure = None if status == "finished" else f"It ended as {status}."
    except Exception as error:
        failure = str(error.__cause__ or error)
    # It reports 0 for a model whose price it doesn't know.
    cost = conversation.conversation_stats.get_combined_metrics().accumulated_cost
    emit(ended=True, failure=failure, cost_usd=cost or None)
    conversation.close()


if __name__ == "__main__":
    main(sys.stdin.buffer.read().decode())
