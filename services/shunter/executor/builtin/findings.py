"""How the goals of one task tell each other what they have found."""

from shunter.runtime import subjects
from shunter.runtime.log import Log
from shunter.runtime.prompts import describe_artifact
from shunter_schemas import Artifact, GoalCompleted, GoalObserved
from shunter_schemas.artifacts import merged

from ..tools import Caller, Result, Tool, builtin


def finding_tools(log: Log, caller: Caller) -> list[Tool]:
    def share_finding(text: str) -> Result:
        finding = Artifact(kind="finding", name=text, tool="share_finding")
        return Result(text="Shared.", artifacts=(finding,))

    async def read_findings() -> str:
        artifacts: list[Artifact] = []
        results = []
        async for entry in log.read(subjects.events(caller.client, caller.task, type="goal.*")):
            if subjects.type_of(entry.subject) in (GoalObserved.type, GoalCompleted.type):
                match event := (await log.envelope(entry)).data:
                    case GoalObserved():
                        artifacts += event.artifacts
                    case GoalCompleted():
                        results.append(f"### Goal {event.goal}\n{event.result}")
        return "\n".join([*map(describe_artifact, merged(artifacts)), *results]) or "Nothing yet."

    text = {"type": "string", "minLength": 1, "maxLength": 1000}
    return [
        builtin(share_finding, "Tell the task's other goals a fact.", required={"text": text}),
        builtin(read_findings, "Read what all goals of this task have found and changed so far."),
    ]
