"""The tools that change a project's code, and that publish the result."""

from collections.abc import Sequence
from typing import Annotated, TypeAlias

from pydantic import Field

from shunter.config.projects import ProjectConfig
from shunter.stores.mirror import Mirror
from shunter_schemas import AgentOffer, Artifact, Json, Traits
from shunter_schemas.agents import ANY_AGENT

from ..function_tools import Text, Tools
from ..tools import Result, ToolError

_NO_VERIFY = "The project has none."
_Instructions: TypeAlias = Annotated[Text, Field(description="The whole change, and its purpose.")]
_Files: TypeAlias = Annotated[list[Text] | None, Field(description="The paths that it concerns.")]


def change_tools(agents: Sequence[AgentOffer], project: ProjectConfig) -> Tools:
    tools, summaries = Tools(), ", ".join(agent.summary for agent in agents)
    own = f"The project's own, `{project.verify}`, runs anyway." if project.verify else _NO_VERIFY

    @tools.add(
        traits=Traits(
            read_only=False,
            action_type="code_change",
            reversible=True,
            target=_terms_of_a_change(project),
            binding=project.binding,
        ),
        details={
            "agent": {
                "enum": [ANY_AGENT, *(agent.name for agent in agents)],
                "description": f"{ANY_AGENT}, unless the user names one of: {summaries}",
            },
            "verify": {"description": f"A further shell command that must pass. {own}"},
        },
    )
    def change_code(
        instructions: _Instructions, files: _Files = None, agent: str = ANY_AGENT, verify: str = ""
    ) -> str:
        """Have a coding agent change the project's code, on a new branch. The project's own
        checkout stays as it is. The agent knows only what you write here."""
        raise ToolError("A goal passes this call on to the coding worker.")

    return tools


def _terms_of_a_change(project: ProjectConfig) -> str:
    start = f"the branch {project.base_branch}" if project.base_branch else "the last commit"
    terms = [f"The change is made on a new branch, from {start}."]
    if project.path:
        terms.append("Uncommitted changes stay in your checkout, and the job doesn't see them.")
    check = f"`{project.verify}` must pass." if project.verify else "The project has no check."
    return " ".join([*terms, check])


def push_tools(mirror: Mirror, project: ProjectConfig) -> Tools:
    tools = Tools()

    async def check(arguments: Json) -> None:
        if (branch := arguments["branch"]) not in await mirror.branches("shunter/"):
            raise ToolError(f'There is no branch "{branch}". Only change_code makes them.')

    @tools.add(
        traits=Traits(
            read_only=False,
            action_type="git_push",
            target=f"It goes to {project.url or 'the repository of your checkout'}.",
            binding=project.binding,
        ),
        check=check,
    )
    async def push_branch(branch: Text) -> Result:
        """Push a branch that change_code has made to the project's repository."""
        await check({"branch": branch})
        await mirror.push(branch)
        pushed = Artifact(
            kind="branch", name=branch, title="Pushed", changed=True, tool="push_branch"
        )
        return Result(text=f"The branch {branch} is pushed.", artifacts=(pushed,))

    return tools
