"""What the queue needs of a server."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from aiohttp import ClientError

from shunter.config.models import ModelConfig
from shunter.config.secrets import hide_passwords

from ...faults import Fault, out_of_memory, says_out_of_memory, server_down
from ...providers.server import HttpServer, ServerError
from ..memory import Shape

POLL_SECONDS = 0.02
_QUESTION_SECONDS = 10


@dataclass(frozen=True)
class LoadedModel:
    name: str
    size: int | None = None
    """All that it takes, also in RAM. None if its server doesn't tell."""
    in_vram: int | None = None
    context: int | None = None
    slots: int | None = None
    expires_at: datetime | None = None
    """The time at which its server will unload the model, if that stays idle."""
    shape: Shape | None = None
    """The shape with which the model was loaded, if known. Its name may have new weights by now."""
    is_busy: bool = False
    """Whether a program says that it is at work."""
    is_presumed: bool = False
    """Whether a program is only taken to hold its memory, as nothing shows that it doesn't."""

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= datetime.now(UTC)


class Backend(ABC):
    """Every method raises a Fault. `load` and `unload` return only when they are done."""

    restarts = False
    """Whether the server is the queue's own, which is started again if it dies."""

    def __init__(self, url: str, key: str | None) -> None:
        self.url = url
        self._server = HttpServer(url, key)

    async def aclose(self) -> None:
        await self._server.aclose()

    async def recover(self) -> None:  # noqa: B027 - few have anything to do
        """A call could not reach the server."""

    def kept_while_unloaded(self, size: float) -> float:
        """How much of a model of this size stays on the card, and looks like another program's."""
        return 0

    def cards_of(self, name: str) -> tuple[int, ...]:
        """The cards on which the queue has started this model's process, while that runs."""
        return ()

    @abstractmethod
    async def loaded_models(self) -> list[LoadedModel]: ...

    @abstractmethod
    async def shapes(self, names: set[str]) -> dict[str, Shape]:
        """The shapes of those of these models that the server has now."""

    @abstractmethod
    async def load(
        self, model: ModelConfig, options: Mapping[str, int], cards: tuple[int, ...], seconds: float
    ) -> None:
        """`options` are Ollama's load options, and its `shift`. `cards` are for its own process."""

    @abstractmethod
    async def unload(self, name: str, seconds: float) -> None: ...

    @asynccontextmanager
    async def _asking(self, what: str, seconds: float = _QUESTION_SECONDS) -> AsyncIterator[None]:
        failed = hide_passwords(f"The server at {self.url} did not {what}")
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            message = f"{failed} within {seconds:g} s."
            raise Fault("request_failed", "stalled", message, retry=True) from None
        except ClientError:
            raise server_down(self.url) from None
        except (ServerError, ValueError, KeyError) as error:
            if says_out_of_memory(message := f"{failed}: {error}"):
                raise out_of_memory(message) from None
            raise Fault("request_failed", "load_failed", message, retry=True) from None
