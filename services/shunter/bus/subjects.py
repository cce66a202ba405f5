"""Every subject and stream name, in one place."""

from typing import NamedTuple

from shunter.base.digests import id_from_key

LOG = "SHUNTER_LOG"
INBOX = "SHUNTER_INBOX"
TIMERS = "SHUNTER_TIMERS"
FILES = "SHUNTER_FILES"
RESTORING = "SHUNTER_RESTORING"
"""An empty stream that exists while a restore has not finished."""

FILLER = "shunter.filler"
"""Where bytes go that only fill up a block of the log."""

NOBODY = "all"
"""The queue of an event that nobody must act on."""
LIVE = "_live"
"""Stands for the lane of a delta, which has none: it expires, and nothing in a lane may."""

WEBHOOK_PREFIX = "webhook-"
"""How the queues begin that copy events to the webhooks' outbox."""

DIRECT_CALLS = "shunter.calls.any"
HUNG_UP = "shunter.calls.hung-up"
"""Where gateways offer outside calls to the llm workers, and name those whose caller has gone."""

CANCEL_CALLS = "shunter.calls.cancel"
"""Where each process that makes outside calls ends those that an operator names, and counts."""
METRICS = "shunter.metrics"
"""Where every replica answers with its metrics."""

CALL_PREFIX = "_call-"
CALL_LANES = ("caller", "call")
"""How the scope of an outside call begins, and its two lanes. No task has a lane of these names."""


class LaneId(NamedTuple):
    client: str
    scope: str
    name: str

    @classmethod
    def of(cls, subject: str) -> "LaneId":
        """The lane that wrote an event with this subject."""
        return cls(*subject.split(".")[2:5])

    @property
    def filter(self) -> str:
        return events(self.client, self.scope, self.name)

    def subject(self, type: str, queue: str) -> str:
        return events(self.client, self.scope, self.name, type, queue)

    def sibling(self, name: str) -> "LaneId":
        return LaneId(self.client, self.scope, name)


def events(
    client: str = "*", scope: str = "*", lane: str = "*", type: str = "*.*", queue: str = "*"
) -> str:
    return f"shunter.log.{client}.{scope}.{lane}.{type}.{queue}"


def type_of(subject: str) -> str:
    return ".".join(subject.split(".")[5:7])


def is_live(subject: str) -> bool:
    return subject.startswith("shunter.log.") and LaneId.of(subject).name == LIVE


def is_in_a_lane(subject: str) -> bool:
    """Whether this is a lasting event in the log. A delta, a timer or a submission is not."""
    return subject.startswith("shunter.log.") and LaneId.of(subject).name not in (LIVE, "*")


def followers(client: str, scope: str) -> str:
    """Where a gateway answers while it streams these events. Either name may be `*`."""
    return f"shunter.followers.{client}.{scope}"


def submit(client: str) -> str:
    return f"shunter.submit.{client}"


def inbox_lane(task: str) -> str:
    """The lane of a `task.rejected`, which names the id that the task would have had."""
    return f"inbox-{id_from_key(task)}"


def api(client: str, operation: str) -> str:
    return f"shunter.api.{client}.{operation}"


def follower(client: str) -> str:
    """The name of a client's own durable consumer of the log."""
    return f"client-{client}"


def resent(client: str = "*", scope: str = "*", type: str = "*.*") -> str:
    """Where a follower gets the events that left the log before it had acknowledged them."""
    return f"shunter.resent.{client}.{scope}.{type}"


def stored(client: str | None = None) -> str:
    """Where the log repeats what it has stored. Its own subjects also carry what it refused."""
    return f"shunter.stored.{client}.>" if client else "shunter.stored.>"


def repeated(subject: str) -> str:
    return subject.replace("shunter.log.", "shunter.stored.", 1)


def callers(gateway: str) -> str:
    """Where one gateway process serves its outside calls to the llm worker."""
    return f"shunter.callers.{gateway}"


def direct_calls_for(gpu: str) -> str:
    """Where the replica that leads a GPU's queue takes the calls that others have routed."""
    return f"shunter.calls.gpu.{gpu}"


def file(client: str = "*", group: str = "*", part: str = "*") -> str:
    """Where the bytes of a batch's input, output or errors are."""
    return f"shunter.file.{client}.{group}.{part}"


def timer(lane: LaneId, name: str, queue: str) -> str:
    """Where a timer fires. It waits on the same subject with the queue `pending`."""
    return f"shunter.timer.{lane.client}.{lane.scope}.{lane.name}.{name}.{queue}"
