"""A folder of GGUF files. To load a model is to start llama.cpp's server on its file."""

import asyncio
from collections.abc import Mapping
from urllib.parse import urlsplit

from shunter.config.models import ModelConfig, ServerConfig

from ...faults import refused
from ...gguf.files import models_in
from ...gguf.launch import Launch, entry_for, find_llama_server
from ..caches.folder import slots_path
from ..memory import Shape
from ..placement import Device
from .base import Backend, LoadedModel
from .command import Command, folder_of, is_running, with_port


class LlamaFolder(Backend):
    restarts = True

    def __init__(self, server: ServerConfig, device: Device) -> None:
        super().__init__(server.api_base, None)
        assert server.models_dir
        self._folder = server.models_dir
        self._config = server
        self._device = device
        self._programs: dict[str, Command] = {}
        self._launches: dict[str, Launch] = {}
        """How each model would be started, with the files that it had when they were last read."""
        self._adopt(set(models_in(self._folder)))  # Before a worker that retires ends them.

    async def aclose(self) -> None:
        await asyncio.gather(*(program.aclose() for program in self._programs.values()))

    async def recover(self) -> None:
        for program in list(self._programs.values()):
            await program.recover()

    async def loaded_models(self) -> list[LoadedModel]:
        self._adopt(set(await asyncio.to_thread(models_in, self._folder)))
        running = {name for name in self._programs if is_running(self._entry(name))}
        shapes, loaded = await self.shapes(running), []
        for name in running:
            program, shape = self._programs[name], shapes.get(name)
            started_as = (folder_of(self._entry(name)) / "launch").read_text()
            if shape and shape.weights_id == started_as:
                loaded.append(LoadedModel(name, context=shape.num_ctx, shape=shape))
            elif await program.is_working():
                loaded.append(LoadedModel(name, shape=Shape(started_as)))
            else:  # Its file or its settings have changed.
                await program.unload(name, 0)
        return loaded

    async def shapes(self, names: set[str]) -> dict[str, Shape]:
        entries = {name: self._entry(name) for name in names}

        def plan() -> dict[str, Launch]:
            files = models_in(self._folder)
            return {
                name: Launch.plan(files[name], model, self._device.room)
                for name, model in entries.items()
                if name in files
            }

        launches = await asyncio.to_thread(plan)
        self._launches |= launches
        return {name: launch.shape for name, launch in launches.items()}

    async def load(
        self, model: ModelConfig, options: Mapping[str, int], cards: tuple[int, ...], seconds: float
    ) -> None:
        if (llama_server := find_llama_server()) is None:
            raise refused("no_server", "There is no llama-server. Put one on PATH, or restart.")
        name, folder = model.served_name, folder_of(model)
        launch, port = self._launches[name], urlsplit(self._program(name).url).port
        argv = [str(llama_server), "--host", "127.0.0.1", "--port", str(port)]
        argv += ["--api-key-file", str(folder / "key")]
        if model.saves_slots:
            argv += ["--slot-save-path", str(slots_path(model))]
        (folder / "launch").write_text(launch.shape.weights_id)
        await self._program(name).start([*argv, *launch.arguments], cards, seconds)

    def cards_of(self, name: str) -> tuple[int, ...]:
        return self._programs[name].cards_of(name) if name in self._programs else ()

    async def unload(self, name: str, seconds: float) -> None:
        await self._program(name).unload(name, seconds)

    def _entry(self, name: str) -> ModelConfig:
        return entry_for(name, self._config, self._device.models.values())

    def _program(self, name: str) -> Command:
        if name not in self._programs:
            model = self._entry(name)
            self._programs[name] = Command(model if model.api_base else with_port(model))
        return self._programs[name]

    def _adopt(self, names: set[str]) -> None:
        """Take on the servers that another worker has started."""
        for name in names - set(self._programs):
            if is_running(self._entry(name)):
                self._program(name)
