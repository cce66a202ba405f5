"""The tools that change a project's code, and that publish the result."""

from collections.abc import Sequence
from typing import NoReturn

from shunter.runtime.mirror import Mirror
from shunter_schemas import AgentOffer, Artifact, Json, ToolSpec, Traits
from shunter_schemas.agents import ANY_AGENT

from ..tools import Result, Tool, ToolError, builtin, spec
from .goal_tools import CHANGE_CODE, TEXT


def change_tool(agents: Sequence[AgentOffer], verify: str | None) -> Tool:
    async def run(_: Json) -> NoReturn:
        raise ToolError("A goal passes this call on to the coding worker.")

    traits = Traits(read_only=False, action_type="code_change", reversible=True)
    return Tool(_change_spec(agents, verify), run, traits)


def _change_spec(agents: Sequence[AgentOffer], verify: str | None) -> ToolSpec:
    usual = f"It replaces the project's own, `{verify}`." if verify else "The project has none."
    return spec(
        CHANGE_CODE,
        "Have a coding agent change the project's code, on a new branch. The project's own "
        "checkout stays as it is. The agent knows only what you write here.",
        required={"instructions": TEXT | {"description": "The whole change, and its purpose."}},
        optional={
            "files": {"type": "array", "items": TEXT, "description": "The paths that it concerns."},
            "agent": {
                "type": "string",
                "enum": [ANY_AGENT, *(agent.name for agent in agents)],
                "description": f"{ANY_AGENT}, unless the user names one of: "
                + ", ".join(agent.summary for agent in agents),
            },
            "verify": {
                "type": "string",
                "description": f"A shell command that must pass afterwards. {usual}",
            },
        },
    )


def push_tool(mirror: Mirror) -> Tool:
    async def push_branch(branch: str) -> Result:
        if branch not in await mirror.branches("shunter/"):
            raise ToolError(f'There is no branch "{branch}". Only change_code makes them.')
        await mirror.push(branch)
        pushed = Artifact(
            kind="branch", name=branch, title="Pushed", changed=True, tool="push_branch"
        )
        return Result(text=f"The branch {branch} is pushed.", artifacts=(pushed,))

    return builtin(
        push_branch,
        "Push a branch that change_code has made to the project's repository.",
        required={"branch": TEXT},
        traits=Traits(read_only=False, action_type="git_push"),
    )
