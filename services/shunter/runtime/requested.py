"""What a submission asks for: checked, and completed from the config and its conversation."""

from shunter_schemas import ActionSubmission, Json, Setup, StructuredReply, Submission
from shunter_schemas.limits import MAX_OPEN_TURNS, MAX_TEXT_BYTES

from .action_files import load_actions
from .config import Config
from .config_models import TIERS
from .conversations import Conversations
from .errors import Refused, suggest
from .json_schema import flaw_in_reply_schema
from .projects import Projects
from .prompts import Prompts
from .text import as_text


class Requests:
    def __init__(self, config: Config, conversations: Conversations, projects: Projects) -> None:
        self.prompts = Prompts(config.prompts_dir)
        self.actions = load_actions(config)
        self._config = config
        self._conversations = conversations
        self._projects = projects

    async def fields(self, client: str, submission: Submission | ActionSubmission) -> Json:
        """Those of `task.submitted` that don't come from the settings."""
        if isinstance(submission, ActionSubmission):
            return self._action(submission)
        fields, setup = submission.model_dump(exclude={"task_id", "version"}), None
        id = submission.conversation
        if id and (kept := await self._conversations.find(client, id)):
            if len(kept.head.open_tasks) >= MAX_OPEN_TURNS:
                limit = f"the limit of {MAX_OPEN_TURNS:,} open tasks"
                raise Refused(429, f'Conversation "{id}" is at {limit}. Try again later.')
            setup = await self._conversations.setup(kept)
            usual = (
                kept.head.project if await self._projects.find(client, kept.head.project) else None
            )
            fields |= {"setup": setup, "project": submission.project or usual}
        if submission.reply:
            _check_reply(submission.reply.over(setup.reply if setup else None))
        return fields

    def check_setup(self, setup: Setup) -> None:
        known = [*self._config.models, *TIERS]
        if setup.model not in (None, *known):
            mend = suggest(str(setup.model), known)
            raise Refused(422, f'model: there is no model "{setup.model}". {mend}')
        if setup.reply:
            _check_reply(setup.reply)

    def _action(self, submission: ActionSubmission) -> Json:
        if (action := self.actions.get(name := submission.action)) is None:
            mend = suggest(name, self.actions) if self.actions else "Set actions_dir."
            raise Refused(404, f'There is no action "{name}". {mend}')
        text = as_text(submission.input)
        if (size := len(text.encode())) > MAX_TEXT_BYTES:
            raise Refused(400, f"input: it has {size:,} bytes, and the limit is 1 MB.")
        fields = submission.model_dump(include={"project", "priority", "metadata"})
        return fields | {"text": text, "action": action.call(self.prompts, submission)}


def _check_reply(reply: StructuredReply) -> None:
    if reply.json_schema is None:
        raise Refused(422, "reply.json_schema: give the schema that the reply must fit.")
    if flaw := flaw_in_reply_schema(reply.json_schema):
        raise Refused(422, f"reply.json_schema: {flaw}")
