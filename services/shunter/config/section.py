"""The base class and the field types of the config file's tables."""

import os
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from shunter_schemas import Usd

DEFAULT_CLIENT = "default"

Dollars: TypeAlias = Annotated[Usd, Field(ge=0, le=1e300)]


def _not_empty(value: object) -> object:
    if value == "":  # As a path it would mean the config's own folder.
        raise ValueError("it is empty")
    return value


FolderPath: TypeAlias = Annotated[
    Path, BeforeValidator(_not_empty), AfterValidator(Path.expanduser)
]


def url(*schemes: str) -> AfterValidator:
    def check(value: str) -> str:
        if not value.startswith(tuple(f"{scheme}://" for scheme in schemes)):
            raise ValueError(f"it must start with {' or '.join(f'{s}://' for s in schemes)}")
        return value

    return AfterValidator(check)


HttpUrl: TypeAlias = Annotated[str, url("http", "https")]


VariableName: TypeAlias = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


def secret_in(variable: str | None) -> str | None:
    return os.environ.get(variable, "").strip() if variable else None


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
