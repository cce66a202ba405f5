"""A scripted model, for Shunter's tests and for yours. It is never a default."""

from .model import ScriptedModel
from .reference import REFERENCE_TASK, reference_model
from .replies import Gate, Prompt, Reply, ToolUse, call, error, goals, triage

__all__ = [
    "REFERENCE_TASK",
    "Gate",
    "Prompt",
    "Reply",
    "ScriptedModel",
    "ToolUse",
    "call",
    "error",
    "goals",
    "reference_model",
    "triage",
]
