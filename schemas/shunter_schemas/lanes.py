"""Events that any lane may use, and the roles that events play in an effect."""

from datetime import datetime

from .base import PLAN, Event, Model, Route, Usd
from .failures import Failure


class Request(Event):
    """Asks for an effect, and so opens the effect's lane."""

    reply_to: Route


class Claim(Event):
    """A worker takes the next attempt at an effect."""

    attempt: int
    worker: str
    """The replica that made the claim."""
    delivery: int
    """Which delivery of the request it acts on. Only a later one may take over."""


class Charge(Model):
    """The cost of one attempt."""

    attempt: int
    """0 if no attempt was running."""
    cost_usd: Usd | None = None
    """None if unknown, which is not zero."""
    cost_estimated: bool = False
    """The provider reported no believable usage, so the worst case is charged."""


class AttemptFailed(Event):
    """An attempt failed, and another will follow."""

    attempt: int
    failure: Failure
    wait: float = 0
    """Seconds until the next attempt."""


class Requeued(Event):
    """Passes an effect's request on to another queue."""

    call: str
    """The effect's own lane."""
    queue: str
    request: int
    """The sequence of the request in the log."""
    number: int
    """Counts how often the lane was requeued. Only the latest one may be acted on."""

    @property
    def route(self) -> Route:
        return Route(lane=self.call, queue=self.queue)


class Outcome(Event):
    """Closes an effect's lane and answers its request."""

    reply_to: Route

    @property
    def route(self) -> Route:
        return self.reply_to


class CancelRequested(Event):
    """A lane tells one of its children to stop."""

    type = "cancel.requested"

    child: Route
    reply_to: Route

    @property
    def route(self) -> Route:
        return self.child


class CancelAccepted(Event):
    """A running effect is marked to stop. Its worker notices, and closes the lane."""

    type = "cancel.accepted"


class CancelConfirmed(Event):
    """A lane that is stopping has heard that a child closed."""

    type = "cancel.confirmed"

    child: str
    answer: str = ""
    """What the child had shown of the task's answer."""


class TimerSet(Event):
    """A lane asks to hear `timer.fired` some time after this event."""

    type = "timer.set"

    name: str
    seconds: float
    owner: Route
    at: datetime | None = None
    """A fixed time, which outranks `seconds`."""

    @property
    def route(self) -> Route:
        return self.owner


class TimerFired(Event):
    """A timer fell due. This is an input from the timers stream; the log holds the reaction."""

    type = "timer.fired"

    name: str


class InputIgnored(Event):
    """A lane heard something that no longer matters to it."""

    type = "input.ignored"

    input: str
    """The type of what it heard."""


class DeadLetter(Event):
    """A message failed its handler too often, and was set aside."""

    type = "message.dead"

    queue: str
    subject: str
    sequence: int
    payload: str
    failure: Failure
    traceback: str
    fails_task: bool
    """Whether the task can't go on without the message."""

    @property
    def route(self) -> Route | None:
        return PLAN if self.fails_task else None
