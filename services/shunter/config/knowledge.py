"""The table of the config file for a source of knowledge."""

from typing import Annotated

from pydantic import Field

from shunter_schemas import Id

from .projects import FilesConfig, ProjectConfig
from .section import DEFAULT_CLIENT


class KnowledgeConfig(FilesConfig):
    clients: Annotated[tuple[Id, ...], Field(min_length=1)] = (DEFAULT_CLIENT,)
    description: Annotated[str, Field(max_length=300)] = ""
    projects: tuple[Id, ...] | None = None

    def serves(self, client: str, project: str | None) -> bool:
        return client in self.clients and (self.projects is None or project in self.projects)

    def as_project(self) -> ProjectConfig:
        return ProjectConfig(**{name: getattr(self, name) for name in FilesConfig.model_fields})
