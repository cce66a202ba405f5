"""The reference task: triage, decompose, three goals and a final answer.

The third goal needs the first two. Each goal plans, calls one tool and finishes, which makes 12
model calls and 3 tool calls. The task needs a project, of any content.
"""

from .model import ScriptedModel
from .replies import call, goals, triage

_FILLER = "Say what each part is for, and how the parts fit together. "

REFERENCE_TASK = ("Survey this project. " + _FILLER * 26).strip()
"""Its text, which brings each prompt to 2 KB or more."""


def reference_model(after: ScriptedModel | None = None) -> ScriptedModel:
    """A model that plays the reference task, for any request that `after` has no rule for."""
    return (
        (after or ScriptedModel())
        .when("", triage("complex_task", "medium"), schema="triage")
        .when("", goals(a=[], b=[], c=["a", "b"]), schema="decompose")
        .when("", {"steps": ["List the files", "Report them"]}, schema="plan")
        .when(lambda prompt: prompt.tool_results, lambda prompt: f"Found: {prompt.last}")
        .when(lambda prompt: prompt.tools, call("list_files", path="."))
        .when("", "The survey is complete.")
    )
