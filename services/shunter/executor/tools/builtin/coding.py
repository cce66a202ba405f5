"""The tools that the coding worker runs, and the one that publishes a change."""

from collections.abc import Sequence
from typing import Annotated, TypeAlias

from pydantic import Field

from shunter.base.text import shortened
from shunter.config.projects import ProjectConfig
from shunter.repository.mirror import Mirror
from shunter_schemas import AgentOffer, Artifact, Json, Traits
from shunter_schemas.agents import ANY_AGENT

from ..base import Result, ToolError
from ..function_tools import Text, Tools

_NO_VERIFY = "The project has none."
_Instructions: TypeAlias = Annotated[Text, Field(description="The whole change, and its purpose.")]
_Earlier: TypeAlias = Annotated[str, Field(description="An earlier branch that it is to update.")]
_Files: TypeAlias = Annotated[list[Text] | None, Field(description="The paths that it concerns.")]


def change_tools(agents: Sequence[AgentOffer], project: ProjectConfig) -> Tools:
    tools, summaries = Tools(), ", ".join(agent.summary for agent in agents)
    own = f"The project's own, `{project.verify}`, runs anyway." if project.verify else _NO_VERIFY

    @tools.add(
        traits=Traits(
            read_only=False,
            action_type="code_change",
            reversible=True,
            target=terms_of_a_change(project),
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


def terms_of_a_change(project: ProjectConfig) -> str:
    start = f"the branch {project.base_branch}" if project.base_branch else "the last commit"
    terms = [f"The change is made on a new branch, from {start}."]
    if project.follows_checkout:
        terms.append("It is checked with your uncommitted work, and your checkout stays as it is.")
    check = f"`{project.verify}` must pass." if project.verify else "The project has no check."
    return " ".join([*terms, check])


def command_tools(traits: Traits, project: ProjectConfig, *, may_edit: bool) -> Tools:
    """Only a command that needs no approval of its own can come under that of the task's edits."""
    tools, tests = Tools(), f" `{project.verify}` runs the tests." if project.verify else ""

    if may_edit and traits.safe:

        @tools.add(traits=traits, tests=tests)
        def run_command(command: Text, keep_changes: bool = False) -> str:
            """Run a shell command in a copy of the project. Only with keep_changes do its changes
            become edits, as a formatter's should.{tests}"""
            raise ToolError("A goal passes this call on to the coding worker.")

    else:

        @tools.add(traits=traits, tests=tests)
        def run_command(command: Text) -> str:  # type: ignore[misc]
            """Run a shell command in a copy of the project. Its changes are not kept.{tests}"""
            raise ToolError("A goal passes this call on to the coding worker.")

    return tools


def push_tools(mirror: Mirror, project: ProjectConfig) -> Tools:
    tools = Tools()

    async def check(arguments: Json) -> str:
        own = {branch.name for branch in await mirror.branches()}
        for branch in filter(None, (arguments["branch"], arguments.get("to"))):
            if branch not in own:
                raise ToolError(f'There is no branch "{branch}". Only a change of yours makes one.')
        commits = (shortened(line, 400) for line in await mirror.new_commits(arguments["branch"]))
        return f"Its commits: {'; '.join(commits) or 'none is new'}."

    @tools.add(
        traits=Traits(
            read_only=False,
            action_type="git_push",
            target=f"It goes to {project.url or 'the repository of your checkout'}.",
            binding=project.binding,
        ),
        check=check,
    )
    async def push_branch(branch: Text, to: _Earlier = "") -> Result:
        """Push a branch that an earlier change has made, if the user asks for that."""
        await check({"branch": branch, "to": to})
        await mirror.push(branch, name := to or branch)
        pushed = Artifact(
            kind="branch", name=name, title="Pushed", changed=True, tool="push_branch"
        )
        return Result(text=f"The branch {name} is pushed.", artifacts=(pushed,))

    return tools
