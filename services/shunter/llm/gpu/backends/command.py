"""Any program that serves OpenAI's protocol. To load its model is to start it.

The llm workers of one machine and data folder share the program, so that any of them can lead its
queue. They agree through a folder, which has its port, its keeper's process id and two locks.
"""

import asyncio
import errno
import fcntl
import os
import random
import re
import secrets
import shlex
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import ClientError
from pydantic import Field

from shunter.base.digests import digest
from shunter.base.errors import SetupError
from shunter.base.locks import locked
from shunter.base.paths import data_dir, make_private
from shunter.config.models import ModelConfig

from ...providers.compatible import Limits, limits_of
from ...providers.server import ServerError
from ..caches.slot_client import SlotClient
from ..cards import variables_for
from ..memory import Shape
from .base import Backend, LoadedModel
from .llama_cpp import keeps_prompts

_KEEPER = Path(__file__).with_name("keeper.py")
# Below the ports that the system gives to outgoing connections, and above local mode's own.
_PORTS = range(32000, 32768)
_POLL_SECONDS = 0.05
_NAMES_CARDS = re.compile(
    r"_VISIBLE_DEVICES=|\s(-ts|-tp|-pp|-mg|-dev|--(tensor-split|main-gpu|(cuda-)?device|gpus"
    r"|(tensor|pipeline|data)-parallel-size))\b"
)


class _KeyedModel(ModelConfig):
    """A model whose server Shunter gives a key, so that no other program can call it."""

    own_key: str = Field(repr=False, exclude=True)

    @property
    def api_key(self) -> str:
        return self.own_key


def with_port(model: ModelConfig) -> ModelConfig:
    """A model that the queue starts gets the address at which it runs, or will be started."""
    if not (model.command or model.models_dir):
        return model
    folder = folder_of(model)
    key_file = folder / "key"
    try:
        make_private(folder)
        with locked(folder.parent / "ports.lock"):
            address = {"api_base": f"http://127.0.0.1:{_port_of(folder)}/v1"}
            if model.models_dir and not key_file.exists():
                key_file.write_text(secrets.token_hex())
    except OSError as error:
        problem = f"A model that Shunter starts needs the folder {folder}: {error.strerror}."
        raise SetupError(f"{problem} Set SHUNTER_DATA_DIR.") from None
    if model.command:
        return model.model_copy(update=address)
    table = model.model_dump(exclude_unset=True) | address
    return _KeyedModel(**table, own_key=key_file.read_text())


def is_running(model: ModelConfig) -> bool:
    folder = folder_of(model)
    return folder.exists() and _keeper_in(folder) is not None


def chooses_its_cards(model: ModelConfig) -> bool:
    """Whether its command or its arguments name cards, or say how many it uses."""
    return bool(_NAMES_CARDS.search(" ".join([model.command or "", *model.arguments])))


def argv_of(model: ModelConfig) -> list[str]:
    port = str(urlsplit(model.api_base or "").port)
    words = (word.replace("{port}", port) for word in shlex.split(model.command or ""))
    return [os.path.expanduser(word) for word in words]  # noqa: PTH111 - Path would rewrite a URL


class Command(Backend):
    restarts = True

    def __init__(self, model: ModelConfig) -> None:
        super().__init__(str(model.api_base), model.api_key)
        self._model = model
        self._folder = folder_of(model)
        self._users = (self._folder / "users").open("a")
        fcntl.flock(self._users, fcntl.LOCK_SH)
        self._keeper: subprocess.Popen[bytes] | None = None
        """The keeper's process, if this worker has started it."""
        self._starting = False
        self._limits: Limits | None = None

    async def aclose(self) -> None:
        with self._users, suppress(BlockingIOError):  # Another worker goes on with it.
            fcntl.flock(self._users, fcntl.LOCK_EX | fcntl.LOCK_NB)
            await self._stop()
        await super().aclose()

    async def recover(self) -> None:
        keeper = _keeper_in(self._folder)
        async with self._asking("answer"):
            lost = not self._starting and not await self._answers()
        if lost and keeper == _keeper_in(self._folder):
            await self._stop()

    async def loaded_models(self) -> list[LoadedModel]:
        name = self._model.served_name
        if _keeper_in(self._folder) is None:
            return []
        if self._limits is None and not self._starting:
            self._limits = await limits_of(self._server, name)
        limits = self._limits or Limits()
        return [LoadedModel(name, context=limits.context, slots=limits.slots)]

    async def shapes(self, names: set[str]) -> dict[str, Shape]:
        return {
            name: Shape(name, keeps_prompts=keeps_prompts(argv_of(self._model))) for name in names
        }

    async def load(
        self, model: ModelConfig, options: Mapping[str, int], cards: tuple[int, ...], seconds: float
    ) -> None:
        await self.start(argv_of(self._model), cards, seconds)

    def cards_of(self, name: str) -> tuple[int, ...]:
        file = self._folder / "cards"
        if _keeper_in(self._folder) is None or not file.exists():
            return ()
        return tuple(map(int, file.read_text().split()))

    async def start(self, argv: Sequence[str], cards: tuple[int, ...], seconds: float) -> None:
        await self._stop()
        (self._folder / "cards").write_text(" ".join(map(str, cards)))
        self._starting = True
        try:
            async with self._asking(f"load {self._model.served_name}", seconds):
                # Or whatever has the port would be taken for the program, and get its prompts.
                if _has_listener(urlsplit(self.url).port or 0):
                    raise ValueError("another program has taken its port. Run `shunter reload`.")
                self._keeper = keeper = self._start_keeper(argv, variables_for(cards))
                while keeper.poll() is None and not await self._answers():  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
                if keeper.returncode is not None:
                    said = (self._folder / "output").read_text(errors="replace").strip()
                    raise ValueError(f"its command ended with status {keeper.returncode}. {said}")
        except BaseException:
            await self._stop()
            raise
        finally:
            self._starting = False

    async def unload(self, name: str, seconds: float) -> None:
        await self._stop()

    async def is_working(self) -> bool:
        """Whether it is a llama.cpp server with a call in one of its slots."""
        return bool(await SlotClient(self._server, self._model.served_name).working_slots())

    def _start_keeper(
        self, command: Sequence[str], variables: Mapping[str, str]
    ) -> "subprocess.Popen[bytes]":
        """The keeper inherits the lock that says that it runs."""
        env = {
            name: value
            for name, value in os.environ.items()
            if not (name.startswith("SHUNTER_") or name.endswith("_API_KEY"))
        }
        argv = [sys.executable, "-P", str(_KEEPER), str(self._folder / "users")]
        with (self._folder / "pid").open("a") as pid, (self._folder / "output").open("w") as output:
            fcntl.flock(pid, fcntl.LOCK_EX)
            pid.truncate(0)
            # asyncio would kill its process when this worker's loop closes.
            keeper = subprocess.Popen(
                [*argv, *command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[pid.fileno()],
                env={**env, **variables},
                start_new_session=True,
            )
            pid.write(str(keeper.pid))
        return keeper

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
        self._limits = None
        if keeper := _keeper_in(self._folder):
            with suppress(ProcessLookupError):
                os.kill(keeper, signal.SIGTERM)
        while self._runs():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    def _runs(self) -> bool:
        """Asking for the status of our own child also clears it from the process table."""
        own_runs = self._keeper is not None and self._keeper.poll() is None
        return own_runs or _keeper_in(self._folder) is not None


def folder_of(model: ModelConfig) -> Path:
    source = model.command or model.folder_url
    return data_dir() / "programs" / digest(socket.gethostname(), model.id, model.gpu, source)


def _keeper_in(folder: Path) -> int | None:
    """The process id of the keeper, while it runs. It is 0 for the moment of its start."""
    with locked(folder / "pid", shared=True, wait=False) as ended:
        return None if ended else int((folder / "pid").read_text() or 0)


def _port_of(folder: Path) -> int:
    """The one that it had, unless another program has taken that."""
    own = folder / "port"
    given = {int(text): path for path in folder.parent.glob("*/port") if (text := path.read_text())}
    for port, path in given.items():
        if path == own and (_keeper_in(folder) is not None or not _has_listener(port)):
            return port
    # Those of commands that the config has had earlier come last.
    ports = sorted(random.sample(_PORTS, len(_PORTS)), key=lambda port: port in given)
    own.write_text(str(port := next(filter(_is_free, ports))))
    return port


def _is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def _has_listener(port: int) -> bool:
    """Some builds of llama.cpp leave closed connections, beside which only they can bind again."""
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex(("127.0.0.1", port)) != errno.ECONNREFUSED
