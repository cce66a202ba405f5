"""Internal timings and batch sizes. Tests pass shorter ones; users have no need to."""

from .section import Section


class Tuning(Section):
    """Every time is in seconds."""

    effect_watch: float = 0.5
    """How often a running effect looks for a cancel or a takeover."""
    handler_retry: float = 0.5
    too_new_retry: float = 5
    """How long an event from a newer release waits before it is delivered again."""
    cancel_deadline: float = 15
    """How long a stopping task waits for its children."""

    stalled_write: float = 5
    """A process whose write has waited so long is not ready."""
    stuck_loop: float = 60
    """A process whose event loop has not turned for so long ends, to be started again."""
    task_room: int = 512 * 1024
    """The bytes of the log that are kept free for each task that has started."""
    room_look: float = 0.25
    full_log_patience: float = 120
    """How long effects wait for room in a full log. Then they fail, so that their tasks end."""

    first_model_retry: float = 1
    rate_limit_window: float = 60
    ledger_sweep: float = 5
    model_server_poll: float = 2
    gpu_window: int = 256
    """How many calls a GPU's scheduler takes from each queue. The rest wait in the log."""
    out_of_memory_retry: float = 5
    eviction_wait: float = 1
    """How long a server may take to evict an idle model for one that it has been asked to load."""
    preload_idle: float = 10
    """How long a card is idle before a model with `preload` is loaded again."""
    presumed_load: float = 10
    """How long a program that may hold memory from before the queue's start is left alone."""
    quiet_card: float = 30
    """A program at work whose card has computed nothing for so long waits for something else."""
    tally_write: float = 10
    """How often a GPU's counts are added to its day."""
    slot_idle_save: float = 10
    """How long a conversation's slot is idle before it is saved in any case."""
    first_token_factor: float = 5
    """A model has so many times its `timeout` for its first token, or for a reply sent whole."""
    least_swap_wait: float = 20
    swap_wait_factor: float = 10
    """A foreground call waits for another model's turn for at most so many swap times, but for at
    least `least_swap_wait`. Longer would save under a tenth of the GPU's time."""

    mcp_start_wait: float = 15
    """How long goals that may not need an MCP server wait for its first start, and a fifth of that
    for any later listing."""

    webhook_poll: float = 1
    webhook_timeout: float = 15
    webhook_patience: float = 86400
    """How long a webhook's delivery is tried again and again."""

    job_queue_poll: float = 1
    kubernetes_poll: float = 1
    jules_poll: float = 5

    retire_grace: float = 4
    """How long a scope stays in the log once it is retired. An event that is less than half as old
    can't be of a purged scope, which spares nearly every append the question."""
    retention_sweep: float = 30
    resend_look: float = 0.5
    """How often a follower that has missed events is checked for its acknowledgements."""
    crowded_share: float = 0.5
    brief_retention: float = 60
    """Replaces `log_retention` for outside calls, and while the log is over `crowded_share`."""
    trace_rest: float = 1
    trace_expiry: float = 24 * 3600

    batch_look: float = 1
    """How often a gateway looks for new batches, and for changes to those that it runs."""
    sse_ping: float = 10
    outcome_look: float = 2
    """How often a gateway looks whether it has missed the end of a model call."""
    revocation_check: float = 1
    status_refresh: float = 1
    sign_in_link: float = 3600
    open_tasks_listed: int = 100
    open_tasks_far_behind: int = 10_000
    """From this many events on, asking which subjects the log has is quicker than reading them."""
