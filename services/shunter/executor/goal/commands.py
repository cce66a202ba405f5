"""What a call of `run_command` needs approval for, which depends on its arguments."""

from shunter.tool_calls.gaps import EDIT_TOOLS
from shunter_schemas import Json, ToolCall, Traits
from shunter_schemas.tools import KEEP_CHANGES, NETWORK, RUN_COMMAND

_REACH = (
    "It runs in the sandbox, and can send what it reads there to the internet. It reaches no "
    "private address, except those in private_hosts. What it installs lasts for this task."
)


def traits_of(arguments: Json, offline: Traits, edit: Traits) -> Traits:
    """`offline` are the traits of a command that only looks, and `edit` those of `edit_file`."""
    keeps_changes = bool(arguments.get(KEEP_CHANGES))
    if arguments.get(NETWORK):
        return Traits(
            read_only=False,
            action_type="external_write",
            target=f"{_REACH} {edit.target}" if keeps_changes else _REACH,
            binding=offline.binding,
            also_edits=keeps_changes,
        )
    return edit.model_copy(update={"checked": False}) if keeps_changes else offline


def is_edit(call: ToolCall) -> bool:
    keeps_changes = call.name == RUN_COMMAND and bool(call.arguments.get(KEEP_CHANGES))
    return keeps_changes or call.name in EDIT_TOOLS
