"""The tools with which the goals of one task share their findings."""

from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.prompting.prompts import describe_artifact
from shunter_schemas import Artifact, GoalCompleted, GoalObserved
from shunter_schemas.artifacts import merged

from ..base import Caller, Result
from ..function_tools import ShortText, Tools


def finding_tools(log: Log, caller: Caller) -> Tools:
    tools = Tools()

    @tools.add()
    def share_finding(text: ShortText) -> Result:
        """Tell the task's other goals a fact."""
        finding = Artifact(kind="finding", name=text, tool="share_finding")
        return Result(text="Shared.", artifacts=(finding,))

    @tools.add()
    async def read_findings() -> str:
        """Read what all goals of this task have found and changed so far."""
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

    return tools
