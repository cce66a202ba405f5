"""Validates a submission, and completes it from the config and its conversation."""

from typing import Any

from shunter.base.errors import BacklogFull, Invalid, Malformed, NotFound, suggest
from shunter.base.json_schema import reply_schema_error
from shunter.base.parsing import parse_as
from shunter.base.text import as_text
from shunter.config.models import TIERS
from shunter.config.root import Config
from shunter.prompting.action_files import load_actions
from shunter.prompting.prompt_files import load_prompts
from shunter.stores.access.projects import Projects
from shunter.stores.conversations import Conversations
from shunter_schemas import ActionSubmission, Attachment, Json, Setup, StructuredReply, Submission
from shunter_schemas.limits import MAX_OPEN_TURNS, MAX_TEXT_BYTES


class Requests:
    def __init__(self, config: Config, conversations: Conversations, projects: Projects) -> None:
        self.prompts = load_prompts(config.prompts_dir)
        self.actions = load_actions(config)
        self._config = config
        self._conversations = conversations
        self._projects = projects

    async def fields(self, client: str, submission: Submission | ActionSubmission) -> Json:
        """Those of `task.submitted` that don't come from the settings."""
        if isinstance(submission, ActionSubmission):
            return self._action(submission)
        fields, setup = submission.model_dump(exclude={"task_id", "version"}), None
        files = submission.attachments
        fields |= {"files": files, "attachments": [Attachment(name=file.name) for file in files]}
        self.check_setup(Setup(model=submission.model))
        if (shape := submission.result_schema) is not None and (flaw := reply_schema_error(shape)):
            raise Invalid(f"result_schema: {flaw}")
        id = submission.conversation
        if id and (record := await self._conversations.find(client, id)):
            if len(record.head.open_tasks) >= MAX_OPEN_TURNS:
                limit = f"the limit of {MAX_OPEN_TURNS:,} open tasks"
                raise BacklogFull(f'Conversation "{id}" is at {limit}. Try again later.')
            setup = await self._conversations.setup(record)
            usual = (
                record.head.project
                if await self._projects.find(client, record.head.project)
                else None
            )
            fields |= {"setup": setup, "project": submission.project or usual}
        if submission.reply:
            _check_reply(submission.reply.over(setup.reply if setup else None))
        is_chat = setup or submission.reply or submission.state is not None
        if is_chat and (submission.result_schema is not None or submission.kind):
            raise Invalid("A chat's turn takes neither result_schema nor kind. Use reply.")
        return fields

    def check_setup(self, setup: Setup) -> None:
        known = [*self._config.models, *TIERS]
        if setup.model not in (None, *known) and not self._config.servers:
            fix = suggest(str(setup.model), known)
            raise Invalid(f'model: there is no model "{setup.model}". {fix}')
        if setup.reply:
            _check_reply(setup.reply)

    def _action(self, submission: ActionSubmission) -> Json:
        if (action := self.actions.get(name := submission.action)) is None:
            fix = suggest(name, self.actions) if self.actions else "Set actions_dir."
            raise NotFound(f'There is no action "{name}". {fix}')
        text = as_text(submission.input)
        if (size := len(text.encode())) > MAX_TEXT_BYTES:
            raise Malformed(f"input: it has {size:,} bytes, and the limit is 1 MB.")
        fields = submission.model_dump(include={"project", "priority", "metadata"})
        return fields | {"text": text, "action": action.call(self.prompts, submission)}


def _check_reply(reply: StructuredReply) -> None:
    if reply.json_schema is None:
        raise Invalid("reply.json_schema: give the schema that the reply must fit.")
    if flaw := reply_schema_error(reply.json_schema):
        raise Invalid(f"reply.json_schema: {flaw}")


def parse_submission(body: Any) -> Submission | ActionSubmission:
    """A message from the bus, which is either."""
    runs_action = isinstance(body, dict) and "action" in body
    return parse_as(ActionSubmission, body) if runs_action else parse_as(Submission, body)
