"""The table of the config file for a project, and the keys that say where its files are."""

import re
from typing import Annotated, Self

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator, Field, model_validator

from shunter.base.digests import digest
from shunter_schemas import Id
from shunter_schemas.settings import Duration

from .coding import Author, Grants
from .section import DEFAULT_CLIENT, FolderPath, Section, VariableName, secret_in


def _check_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    GitIgnoreSpec.from_lines(patterns)  # Raises a ValueError that names the pattern.
    return patterns


class FilesConfig(Section):
    """The keys that projects and sources of knowledge have in common."""

    path: FolderPath | None = None
    clients: tuple[Id, ...] = (DEFAULT_CLIENT,)
    readable: Annotated[tuple[str, ...], AfterValidator(_check_patterns)] = ()
    url: Annotated[str, Field(min_length=1)] | None = None
    base_branch: Annotated[str, Field(pattern=r"^[^\s:*^~]+$")] | None = None
    credential_env: VariableName | None = None
    username: str = "x-access-token"
    ssh_key: FolderPath | None = None

    @property
    def credential(self) -> str | None:
        return secret_in(self.credential_env)

    @model_validator(mode="after")
    def _check_place(self) -> Self:
        if (self.path is None) == (self.url is None):
            raise ValueError("set either path or url")
        if re.match(r"https?://[^/]*@", self.url or ""):
            raise ValueError("take the credential out of the url. Use username and credential_env")
        if self.credential_env and not re.match("https?://", self.url or ""):
            raise ValueError("credential_env goes with an http(s) url. For SSH, set ssh_key")
        return self


class ProjectConfig(FilesConfig, Grants):
    tools: tuple[str, ...] = ("*",)
    author: Author | None = None
    setup: str | None = None
    verify: str | None = None
    verify_timeout: Duration = "10m"
    jules_source: Annotated[str, Field(pattern=r"^sources/\S+$")] | None = None

    @property
    def origin(self) -> str:
        """Where git fetches from and pushes to."""
        return str(self.path.resolve()) if self.path else self.url or ""

    @property
    def follows_checkout(self) -> bool:
        """Whether the project is whatever its folder has checked out."""
        return self.path is not None and self.base_branch is None

    @property
    def binding(self) -> str:
        """A digest of what an approval of a change, or of a push, depends on."""
        return digest(self.origin, self.base_branch, self.verify)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.jules_source and not self.base_branch:
            raise ValueError("Jules must be told where to start. Set base_branch")
        return self
