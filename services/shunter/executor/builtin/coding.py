"""The tools that change a project's code, and that publish the result."""

from collections.abc import Sequence
from typing import NoReturn

from shunter.runtime.config_projects import ProjectConfig
from shunter.runtime.mirror import Mirror
from shunter_schemas import AgentOffer, Artifact, Json, ToolSpec, Traits
from shunter_schemas.agents import ANY_AGENT

from ..tools import Result, Tool, ToolError, builtin, spec
from .goal_tools import CHANGE_CODE, TEXT


def change_tool(agents: Sequence[AgentOffer], project: ProjectConfig) -> Tool:
    async def run(_: Json) -> NoReturn:
        raise ToolError("A goal passes this call on to the coding worker.")

    traits = Traits(
        read_only=False,
        action_type="code_change",
        reversible=True,
        target=_terms_of_a_change(project),
        binding=project.binding,
    )
    return Tool(_change_spec(agents, project.verify), run, traits)


def _terms_of_a_change(project: ProjectConfig) -> str:
    start = f"the branch {project.base_branch}" if project.base_branch else "the last commit"
    terms = [f"The change is made on a new branch, from {start}."]
    if project.path:
        terms.append("Uncommitted changes stay in your checkout, and the job doesn't see them.")
    check = f"`{project.verify}` must pass." if project.verify else "The project has no check."
    return " ".join([*terms, check])


def _change_spec(agents: Sequence[AgentOffer], verify: str | None) -> ToolSpec:
    usual = f"The project's own, `{verify}`, runs anyway." if verify else "The project has none."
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
                "description": f"A further shell command that must pass. {usual}",
            },
        },
    )


def push_tool(mirror: Mirror, project: ProjectConfig) -> Tool:
    async def check(arguments: Json) -> None:
        if (branch := arguments["branch"]) not in await mirror.branches("shunter/"):
            raise ToolError(f'There is no branch "{branch}". Only change_code makes them.')

    async def push_branch(branch: str) -> Result:
        await check({"branch": branch})
        await mirror.push(branch)
        pushed = Artifact(
            kind="branch", name=branch, title="Pushed", changed=True, tool="push_branch"
        )
        return Result(text=f"The branch {branch} is pushed.", artifacts=(pushed,))

    return builtin(
        push_branch,
        "Push a branch that change_code has made to the project's repository.",
        required={"branch": TEXT},
        traits=Traits(
            read_only=False,
            action_type="git_push",
            target=f"It goes to {project.url or 'the repository of your checkout'}.",
            binding=project.binding,
        ),
        check=check,
    )
