"""The tools that the coding worker runs, and the one that publishes a change."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, TypeAlias

from pydantic import Field

from shunter.base.json_schema import without
from shunter.base.text import shortened
from shunter.config.projects import ProjectConfig
from shunter.repository.mirror import Mirror
from shunter_schemas import AgentOffer, Artifact, Json, Traits
from shunter_schemas.agents import ANY_AGENT
from shunter_schemas.tools import COMMIT_MESSAGE, KEEP_CHANGES, NETWORK

from ..base import Result, Tool, ToolError
from ..function_tools import Text, Tools

_NO_VERIFY = "The project has none."
_Instructions: TypeAlias = Annotated[Text, Field(description="The whole change, and its purpose.")]
_Earlier: TypeAlias = Annotated[str, Field(description="An earlier branch that it is to update.")]
_Network: TypeAlias = Annotated[bool, Field(description="Ask for the internet, as to install.")]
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


def command_tools(traits: Traits, project: ProjectConfig, *, may_edit: bool) -> list[Tool]:
    """The tool `run_command`.

    Its calls can ask for more rights only if it needs no approval itself.
    """
    tools, more = Tools(), may_edit and traits.safe
    facts = ["Its changes are kept only with keep_changes." if more else "Its changes are lost."]
    if traits.safe:
        facts.append("It has no network, no root and no secret files.")
    if project.verify:
        facts.append(f"`{project.verify}` runs the tests.")

    @tools.add(traits=traits, facts=" ".join(facts))
    def run_command(
        command: Text,
        keep_changes: bool = False,
        network: _Network = False,
        commit_message: str = "",
    ) -> str:
        """Run a shell command in a copy of the project. {facts}"""
        raise ToolError("A goal passes this call on to the coding worker.")

    if more:
        return tools
    spec = tools[0].spec
    parameters = without(spec.parameters, dict.fromkeys((KEEP_CHANGES, NETWORK, COMMIT_MESSAGE)))
    return [replace(tools[0], spec=spec.model_copy(update={"parameters": parameters}))]


def push_tools(mirror: Mirror, project: ProjectConfig) -> Tools:
    tools = Tools()

    async def check(arguments: Json) -> str:
        own = {branch.name for branch in await mirror.branches()}
        if not arguments.get("branch"):
            raise ToolError("There is no branch to push yet. Only a change of yours makes one.")
        for branch in filter(None, (arguments["branch"], arguments.get("to"))):
            if branch not in own:
                fix = "To push your own change, name no branch."
                raise ToolError(f'There is no branch "{branch}". {fix}')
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
    async def push_branch(branch: str = "", to: _Earlier = "") -> Result:
        """Push your change, or an earlier one's branch, if the user asks for that."""
        await check({"branch": branch, "to": to})
        await mirror.origin.push(branch, name := to or branch)
        pushed = Artifact(
            kind="branch", name=name, title="Pushed", changed=True, tool="push_branch"
        )
        return Result(text=f"The branch {name} is pushed.", artifacts=(pushed,))

    return tools
