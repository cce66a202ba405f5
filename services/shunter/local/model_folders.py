"""The folders of the servers that Shunter runs itself, for `shunter model`."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from shunter.base.errors import SetupError, suggest
from shunter.base.paths import config_file
from shunter.config.loading import load_config
from shunter.config.root import Config
from shunter.llm.gguf.files import models_in
from shunter.llm.gguf.launch import Launch, capabilities_of, entry_for
from shunter.llm.gpu.memory import GB
from shunter.llm.gpu.placement import devices

_EXAMPLE = '[servers.local]\nkind = "llama.cpp"\nmodels_dir = "~/models"'


class ModelRow(BaseModel):
    name: str
    server: str
    file: Path
    file_gb: float
    vram_gb: float
    fits: bool
    context: int | None
    slots: int
    capabilities: list[str]


@dataclass(frozen=True)
class ModelFolder:
    config: Config
    server: str
    path: Path
    gpu: str
    room: float

    def rows(self) -> list[ModelRow]:
        rows = []
        for name, files in models_in(self.path).items():
            model = entry_for(name, self.config.servers[self.server], self.config.models.values())
            estimate = Launch.plan(files, model, self.room).estimate
            row = ModelRow(
                name=name,
                server=self.server,
                file=files.parts[0].path,
                file_gb=round(files.size / GB, 2),
                vram_gb=round(estimate.total / GB, 2),
                fits=estimate.total <= self.room,
                context=estimate.context,
                slots=estimate.slots,
                capabilities=capabilities_of(files),
            )
            rows.append(row)
        return rows


def model_folders(server: str | None) -> list[ModelFolder]:
    """This server's folder, or all in the config's order."""
    config, folders = load_config(), {}
    gpus = {device.name: device for device in devices(config)}
    for name, table in config.servers.items():
        if table.models_dir and table.gpu:
            if gpus[table.gpu].vram_gb is None:
                raise SetupError(gpus[table.gpu].not_here)
            room = gpus[table.gpu].room
            folders[name] = ModelFolder(config, name, table.models_dir, table.gpu, room)
    if not folders:
        raise SetupError(f"No server has a models_dir. Add one to {config_file()}:\n\n{_EXAMPLE}")
    if server and server not in folders:
        raise SetupError(f'No server "{server}" has a models_dir. {suggest(server, folders)}')
    return [folders[server]] if server else list(folders.values())
