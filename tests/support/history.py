"""Reading a task's events in tests."""

from collections import Counter

from shunter.config.tuning import Tuning
from shunter.prompting.prompt_files import load_prompts
from shunter.replay.verify import verify
from shunter_schemas import Claim, Outcome, TaskClosed

PROMPTS = load_prompts()


class History(list):
    tuning = Tuning()

    """Envelopes, in the order of the log."""

    def of(self, kind):
        return [envelope.data for envelope in self if isinstance(envelope.data, kind)]

    def one(self, kind):
        (event,) = self.of(kind)
        return event

    def in_task(self, id):
        return History(envelope for envelope in self if envelope.subject == id)

    @property
    def types(self):
        return [envelope.type for envelope in self]

    @property
    def closing(self):
        return self.one(TaskClosed)

    def verified(self, prompts=PROMPTS):
        diverged = verify(self, prompts, self.tuning).divergence
        assert diverged is None, f"{diverged.id}\n{diverged.diff}"
        return self

    def assert_sound(self, prompts=PROMPTS):
        """What must hold for any finished task, whatever went wrong on the way."""
        self.verified(prompts)
        assert len(self.of(TaskClosed)) == 1
        assert max(Counter(envelope.id for envelope in self).values()) == 1
        assert len({envelope.traceparent.split("-")[1] for envelope in self}) == 1
        finished = set()
        for envelope in self:
            if isinstance(envelope.data, Claim | Outcome):
                assert envelope.lane not in finished, f"{envelope.lane} ran after its result"
            if isinstance(envelope.data, Outcome):
                finished.add(envelope.lane)
