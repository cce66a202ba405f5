"""The tables of the config file for MCP servers and HTTP tools."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from shunter.base.errors import suggest
from shunter.base.json_schema import schema_error
from shunter_schemas import ActionType, Id, Risk

from .section import DEFAULT_CLIENT, FolderPath, HttpUrl, Section, VariableName, secret_in

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_FACTS = ("client", "project", "project_path")


def expanded(table: Mapping[str, str]) -> dict[str, str]:
    """The table, with each `${NAME}` taken from the environment."""
    return {
        key: _VARIABLE.sub(lambda found: os.environ[found[1]].strip(), value)
        for key, value in table.items()
    }


def _check_fill(template: str) -> str:
    for name in PLACEHOLDER.findall(template):
        if name not in _FACTS:
            raise ValueError(f"there is no {{{name}}}. {suggest(name, _FACTS)}")
    return template


class ToolRule(Section):
    """The config's rule for one tool. It outranks the server's hints."""

    read_only: bool | None = None
    risk: Risk | None = None
    action_type: ActionType | None = None
    reversible: bool | None = None
    idempotent: bool | None = None
    timeout: PositiveFloat | None = None
    cache: bool | None = None

    @model_validator(mode="after")
    def _check_rule(self) -> Self:
        if self.action_type == "cloud_spend":
            raise ValueError('the action_type "cloud_spend" is for model calls. Choose another.')
        return self


class Credentials(Section):
    env: dict[str, str] = Field(default_factory=dict)
    headers: dict[str, str] = Field(default_factory=dict)


class Source(Credentials):
    """The keys that MCP servers and HTTP tools have in common."""

    clients: tuple[Id, ...] = (DEFAULT_CLIENT,)
    projects: tuple[Id, ...] | None = None
    per_client: dict[Id, Credentials] = Field(default_factory=dict)
    fill: dict[str, Annotated[str, AfterValidator(_check_fill)]] = Field(default_factory=dict)
    cache_seconds: PositiveInt = 3600

    @property
    def filled(self) -> dict[str, str]:
        """The template of each argument that the system sets. An empty one is the model's."""
        return {name: template for name, template in self.fill.items() if template}

    def serves(self, client: str, project: str | None) -> bool:
        return client in self.clients and (self.projects is None or project in self.projects)

    def credentials(self, client: str) -> Credentials:
        own = self.per_client.get(client, Credentials())
        return Credentials(
            env=expanded(self.env | own.env), headers=expanded(self.headers | own.headers)
        )

    @property
    def all_credentials(self) -> list[Credentials]:
        return [self, *self.per_client.values()]

    def variables(self) -> Iterator[tuple[str, str]]:
        """Each key of `env` and `headers` that uses an environment variable, with the variable."""
        for each in self.all_credentials:
            for key, value in (*each.env.items(), *each.headers.items()):
                for name in _VARIABLE.findall(value):
                    yield key, name


class OAuth(Section):
    """With no key set, Shunter registers itself with the server's authorization server."""

    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    issuer: HttpUrl | None = None
    client_id: str | None = None
    client_secret_env: VariableName | None = None
    scopes: tuple[str, ...] | None = None
    redirect_uri: HttpUrl | None = None

    @property
    def client_secret(self) -> str | None:
        return secret_in(self.client_secret_env)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.client_id and not self.issuer:
            raise ValueError("with a client_id, set the issuer that it is registered with")
        if self.grant == "client_credentials" and not (self.client_id and self.client_secret_env):
            raise ValueError("this grant needs issuer, client_id and client_secret_env")
        return self


class McpServer(Source):
    command: Annotated[str, Field(min_length=1), AfterValidator(os.path.expanduser)] | None = None
    args: tuple[Annotated[str, AfterValidator(os.path.expanduser)], ...] = ()
    cwd: FolderPath | None = None
    url: HttpUrl | None = None
    oauth: OAuth | None = None
    timeout: PositiveFloat = 120
    cache: bool = False
    tools: dict[str, ToolRule] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("set either command or url")
        if self.oauth and self.command:
            raise ValueError("oauth goes with a url")
        for each in self.all_credentials:
            if each.headers if self.command else each.env:
                raise ValueError("env goes with a command, and headers with a url")
        return self


class HttpTool(Source, ToolRule):
    description: Annotated[str, Field(min_length=1)]
    url: HttpUrl
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "GET"
    parameters: dict[str, Any] = Field(default={"type": "object", "properties": {}})

    @property
    def filled(self) -> dict[str, str]:
        """In the URL, `{client}` and `{project}` are the task's own, unless they are parameters."""
        own = {*self.parameters.get("properties", {}), *self.fill}
        in_url = {"client", "project"}.intersection(PLACEHOLDER.findall(self.url)) - own
        return {name: f"{{{name}}}" for name in sorted(in_url)} | super().filled

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (host := urlsplit(self.url).netloc) or "{" in host:
            raise ValueError("the url's host is fixed. Put placeholders in its path or its query.")
        if any(each.env for each in self.all_credentials):
            raise ValueError("env is for commands. Use headers.")
        if flaw := schema_error(self.parameters):
            raise ValueError(f"parameters is no JSON schema: {flaw}")
        for name in PLACEHOLDER.findall(self.url):
            if name not in (*self.parameters.get("properties", {}), *self.filled):
                raise ValueError(
                    f"the url's {{{name}}} is not among parameters.properties. Add it."
                )
        return self
