"""Any program that serves OpenAI's protocol. To load its model is to start it."""

import asyncio
import os
import random
import shlex
import socket
import sys
from asyncio.subprocess import PIPE, STDOUT, Process
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import ClientError

from shunter.config.models import ModelConfig

from ...providers.server import ServerError
from ..memory import Shape
from .base import Backend, LoadedModel

_KEEPER = Path(__file__).with_name("keeper.py")
# Below the ports that the system gives to outgoing connections, and above local mode's own.
_PORTS = range(32000, 32768)
_POLL_SECONDS = 0.05
_LAST_BYTES = 1000
_GIVEN_OUT: set[int] = set()


def with_port(model: ModelConfig) -> ModelConfig:
    """A model that has a command gets the address at which this process will start it."""
    for port in random.sample(_PORTS, len(_PORTS)) if model.command else ():
        if port not in _GIVEN_OUT and _is_free(port):
            _GIVEN_OUT.add(port)
            return model.model_copy(update={"api_base": f"http://127.0.0.1:{port}/v1"})
    return model


def argv_of(model: ModelConfig) -> list[str]:
    port = str(urlsplit(model.api_base or "").port)
    words = (word.replace("{port}", port) for word in shlex.split(model.command or ""))
    return [os.path.expanduser(word) for word in words]  # noqa: PTH111 - Path would rewrite a URL


class Program(Backend):
    def __init__(self, url: str, key: str | None) -> None:
        super().__init__(url, key)
        self._name = ""
        self._keeper: Process | None = None
        self._reading: asyncio.Task[None] | None = None
        self._output = b""
        self._ready = False

    async def aclose(self) -> None:
        await self._stop()
        await super().aclose()

    async def recover(self) -> None:
        keeper = self._keeper
        async with self._asking("answer"):
            lost = self._ready and not await self._answers()
        if lost and keeper is self._keeper:
            await self._stop()

    async def loaded_models(self) -> list[LoadedModel]:
        runs = self._keeper is not None and self._keeper.returncode is None
        return [LoadedModel(self._name)] if runs else []

    async def shapes(self, names: set[str]) -> dict[str, Shape]:
        return {name: Shape(name) for name in names}

    async def load(self, model: ModelConfig, context: int | None, seconds: float) -> None:
        await self._stop()
        try:
            async with self._asking(f"load {model.served_name}", seconds):
                # Or whatever has the port would be taken for the program, and get its prompts.
                if not _is_free(urlsplit(self.url).port or 0):
                    raise ValueError("another program has taken its port. Run `shunter reload`.")
                keeper, reading = await self._start(model)
                while keeper.returncode is None and not await self._answers():  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
                if keeper.returncode is not None:
                    await reading
                    said = self._output.decode(errors="replace").strip()
                    raise ValueError(f"its command ended with status {keeper.returncode}. {said}")
        except BaseException:
            await self._stop()
            raise
        self._ready = True

    async def unload(self, name: str, seconds: float) -> None:
        await self._stop()

    async def _start(self, model: ModelConfig) -> tuple[Process, asyncio.Task[None]]:
        env = {
            k: v
            for k, v in os.environ.items()
            if not (k.startswith("SHUNTER_") or k.endswith("_API_KEY"))
        }
        self._name, self._output = model.served_name, b""
        self._keeper = await asyncio.create_subprocess_exec(
            sys.executable, "-P", _KEEPER, *argv_of(model),
            stdin=PIPE, stdout=PIPE, stderr=STDOUT, env=env, start_new_session=True,
        )  # fmt: skip
        self._reading = asyncio.create_task(self._read(self._keeper))
        return self._keeper, self._reading

    async def _read(self, keeper: Process) -> None:
        assert keeper.stdout
        while more := await keeper.stdout.read(1 << 16):
            self._output = (self._output + more)[-_LAST_BYTES:]

    async def _answers(self) -> bool:
        """Any answer will do, except the 503 of a server that is still loading its model."""
        try:
            async with self._server.open("GET", "models"):
                return True
        except ServerError as error:
            return error.status_code != 503
        except ClientError:
            return False

    async def _stop(self) -> None:
        self._ready = False
        if (keeper := self._keeper) and keeper.stdin:
            keeper.stdin.close()
            await keeper.wait()


def _is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False
