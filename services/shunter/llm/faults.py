"""Sorts what can go wrong with a model call into four kinds, each saying what to do next."""

import re

from shunter.config.secrets import hide_passwords
from shunter.prompting.tokens import TOO_LONG
from shunter_schemas import Failure, FailureKind, Principal

NO_NATIVE_TOOLS = "no_native_tools"
SERVER_DOWN = "connection"
BROKEN = "broken"
OUT_OF_MEMORY = "out_of_memory"
OUTAGES = (SERVER_DOWN, OUT_OF_MEMORY, "loading")
"""The codes of faults that are not the model's, and that pass by themselves."""
_NO_MEMORY = re.compile(
    r"out of (device )?memory|OutOf(Device)?Memory|cudaMalloc failed|(unable|failed) to allocate"
    r"|requires more (system|gpu) memory",
    re.IGNORECASE,
)
# vLLM's words for a prompt that fits, but not together with the output limit.
_LIMIT_TOO_HIGH = re.compile(
    r"_tokens' is too large|\d in the completion|requested [1-9]\d* output"
)
_ABOUT_IMAGES = re.compile("image|vision|multimodal|mmproj", re.IGNORECASE)
CALLER_GONE = Failure(kind="cancelled", message="Nobody waits for the reply any more.")


class Fault(Exception):
    """An attempt failed."""

    def __init__(
        self, kind: FailureKind, code: str, message: str, *, retry: bool, wait: float | None = None
    ) -> None:
        self.failure = Failure(kind=kind, code=code, message=message)
        self.retry = retry
        """Whether another attempt could go better."""
        self.wait = wait
        """How long the server asked us to wait."""

    @property
    def server_is_down(self) -> bool:
        return self.failure.code == SERVER_DOWN

    @property
    def is_outage(self) -> bool:
        return self.failure.code in OUTAGES


def refused(code: str, message: str) -> Fault:
    """Shunter itself won't make the call."""
    return Fault("refused", code, message, retry=False)


def server_down(url: str | None, cause: str | None = None) -> Fault:
    where = f"at {hide_passwords(url)}" if url else "of the provider"
    message = cause or f"The server {where} can't be reached. Is it running?"
    return Fault("request_failed", SERVER_DOWN, message, retry=True)


def unparsable(code: str, message: str) -> Fault:
    """A reply that the model may be able to repair. It is shown the message."""
    return Fault("unparsable", code, message, retry=True)


def stalled(seconds: float | None) -> Fault:
    length = f"for {seconds:g} s" if seconds else "for too long"
    message = f"The request timed out: the server was silent {length}."
    return Fault("request_failed", "stalled", message, retry=True)


def not_allowed(caller: Principal, model: str) -> Fault:
    own = "free models" if caller.free_only else ", ".join(caller.models or ())
    return refused("model_not_allowed", f'"{caller.name}" may use {own} alone, and not "{model}".')


def in_ollamas_cloud(model: str) -> Fault:
    fix = f"Set models.{model}.remote = true, and give it a price."
    return refused("no_cloud", f'Model "{model}" runs in Ollama\'s cloud. {fix}')


def out_of_memory(message: str) -> Fault:
    return Fault("request_failed", OUT_OF_MEMORY, message, retry=True)


def says_out_of_memory(words: str) -> bool:
    return bool(_NO_MEMORY.search(words))


def is_about_the_limit(failure: Failure) -> bool:
    return failure.code == TOO_LONG and bool(_LIMIT_TOO_HIGH.search(failure.message))


def refuses_images(failure: Failure) -> bool:
    """Whether a server has refused a call's images, as it is blind or found one broken."""
    return (failure.code or "").startswith("http_") and bool(_ABOUT_IMAGES.search(failure.message))
