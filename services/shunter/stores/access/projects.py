"""The projects: those of the config file, and those added at run time, which are read afresh."""

import json
from pathlib import PurePath

from nats.js import JetStreamContext

from shunter.base.errors import Invalid, StateConflict, TooLarge
from shunter.bus.buckets import KvEntry
from shunter.config.projects import ProjectConfig
from shunter.config.root import Config
from shunter.config.secrets import GIT_TOKEN
from shunter_schemas import Json

from .bucket import AccessBucket

_LARGEST = 64_000


class Projects:
    def __init__(self, js: JetStreamContext, config: Config) -> None:
        self._bucket = AccessBucket(js)
        self._config = config
        self._seen: dict[str, KvEntry] = {}

    async def config_with(self, name: str | None) -> Config:
        """The config, as if its file also had this project, if that was added at run time."""
        if name is None or name in self._config.projects:
            return self._config
        if not (stored := await self._bucket.get(f"project.{name}")):
            return self._config
        projects = {**self._config.projects, name: _parsed(stored)}
        return self._config.model_copy(update={"projects": projects})

    async def find(self, client: str, name: str | None) -> ProjectConfig | None:
        """The project, if this client may use it."""
        project = (await self.config_with(name)).projects.get(name or "")
        return project if project and client in project.clients else None

    async def all(self) -> dict[str, ProjectConfig]:
        after = max((stored.revision for stored in self._seen.values()), default=0)
        for stored in await self._bucket.changes("project.*", after):
            name = stored.key.removeprefix("project.")
            self._seen[name] = max(stored, self._seen.get(name, stored))  # Callers may overlap.
        added = {name: _parsed(stored.value) for name, stored in self._seen.items() if stored.value}
        return dict(sorted((added | self._config.projects).items()))

    async def of(self, client: str) -> list[str]:
        return [name for name, project in (await self.all()).items() if client in project.clients]

    async def put(self, name: str, project: ProjectConfig) -> None:
        self._check_not_in_file(name)
        _check(project)
        if len(document := json.dumps(table_of(project)).encode()) > _LARGEST:
            raise TooLarge("The project is larger than the limit of 64 KB.")
        await self._bucket.update(f"project.{name}", lambda _: document)

    async def remove(self, name: str) -> bool:
        """False if there is no such project."""
        if not await self._bucket.get(f"project.{name}"):
            self._check_not_in_file(name)
            return False
        await self._bucket.update(f"project.{name}", lambda _: b"")
        return True

    def _check_not_in_file(self, name: str) -> None:
        if name in self._config.projects:
            raise StateConflict(f'Project "{name}" is in the config file. Change it there.')


def table_of(project: ProjectConfig) -> Json:
    return project.model_dump(mode="json", exclude_defaults=True) | {"clients": project.clients}


def _check(project: ProjectConfig) -> None:
    paths: list[PurePath | None] = [project.path, project.ssh_key]
    for path in (*paths, *project.toolchains, *project.caches):
        if path and not path.is_absolute():
            raise Invalid(f'"{path}" is relative. Give the whole path, as the workers see it.')
    if project.credential_env and not project.credential_env.endswith(GIT_TOKEN):
        raise Invalid(
            f"credential_env: its name must end in {GIT_TOKEN}, by which workers that are already "
            "running know to keep its value out of the log.",
        )


def _parsed(stored: bytes) -> ProjectConfig:
    """A newer release's key is passed over."""
    return ProjectConfig.model_validate_json(stored, extra="ignore")
