"""The queues of each worker, which must be known even if the worker has never run."""

QUEUES = {
    "triage": ("triage", "turns", "inbox", "start"),
    "planner": ("planner",),
    "executor": ("executor", "context", "tools"),
    "approval": ("approval", "webhook"),
    "llm": ("llm", "calls", "direct", "gpu"),
    "coding": ("coding", "jobs", "commands"),
    "ailog": ("ailog", "erasure"),
    "gateway": (),
}
"""The first words of each worker's queue names, such as `gpu` for `gpu-main-foreground`."""

_WORKER_OF = {word: worker for worker, words in QUEUES.items() for word in words}


def worker_of(queue: str) -> str | None:
    """The worker that consumes a queue, or None for a consumer that is not one of Shunter's."""
    return _WORKER_OF.get(queue.partition("-")[0])


def queue_of(subject: str) -> str:
    return subject.rpartition(".")[2]
