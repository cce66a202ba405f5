"""Points the user's own coding tools at Shunter, for one run. Their files are left as they are."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import httpx2

from shunter.base.digests import digest
from shunter.base.errors import SetupError
from shunter.coding.agents import claude_code
from shunter.coding.agents.assignment import CALL_SECONDS, Endpoint
from shunter.llm.gpu.placement import is_loopback
from shunter_schemas import Json

from .folder import Folder

LEAST_CONTEXT = 32768
MOST_OUTPUT = 32000
_CONTEXT_HEADER = "X-Shunter-Context"
_KEY_VARIABLE = "SHUNTER_KEY"


@dataclass(frozen=True)
class Start:
    arguments: list[str]
    env: dict[str, str]


def token_for(tool: str, url: str, client: str | None, new_key: Callable[[], str]) -> str:
    """The tool's own, from the data folder. A new key is made if that has none that works."""
    (folder := Folder()).create()
    name = f"tool-keys/{tool}-{digest(url, client)[:12]}"
    if (folder.path / name).exists():
        token = (folder.path / name).read_text().strip()
        if _request(url, token, "GET", "/v1/clients").status_code != 401:
            return token
    folder.write(name, token := new_key())
    return token


def context_of(url: str, token: str, model: str, asked: int | None) -> int | None:
    """The context that the model's calls will get. It is loaded to find that out."""

    def ollama(path: str, body: Json | None = None) -> Json:
        reply = _request(url, token, "POST" if body else "GET", f"/ollama/api/{path}", body)
        if not reply.is_success:
            raise SetupError(f'Model "{model}" can\'t be used: {reply.json().get("error")}')
        return dict(reply.json())

    shown = ollama("show", {"model": model})
    if shown.get("remote_host") or "modelfile" not in shown:  # No call can choose its context.
        if _stated_context(shown) is None:
            ollama("generate", {"model": model})
            shown = ollama("show", {"model": model})
        return _stated_context(shown)
    ollama("generate", {"model": model, "options": {"num_ctx": asked} if asked else {}})
    # The load is listed under the name that caused it, which may be another for the same file.
    for loaded in ollama("ps")["models"]:
        if _weights(ollama("show", {"model": loaded["model"]})) == _weights(shown):
            return int(loaded["context_length"])
    return asked


def _weights(shown: Json) -> list[str]:
    return [line for line in shown.get("modelfile", "").splitlines() if line.startswith("FROM ")]


def _stated_context(shown: Json) -> int | None:
    info = shown.get("model_info") or {}
    return info.get(f"{info.get('general.architecture')}.context_length")


def _request(
    url: str, token: str, method: str, path: str, body: Json | None = None
) -> httpx2.Response:
    try:
        return httpx2.request(
            method,
            url + path,
            json=body,
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx2.Timeout(10, read=None),  # A load waits its turn.
            trust_env=not is_loopback(url),
        )
    except httpx2.HTTPError as error:
        raise SetupError(f"Can't reach Shunter at {url}: {error}") from None


def _claude(endpoint: Endpoint, model: str) -> Start:
    env = claude_code.pointing_at(endpoint)
    env |= {
        "ANTHROPIC_AUTH_TOKEN": endpoint.token,
        "ANTHROPIC_API_KEY": "",
        "ANTHROPIC_MODEL": model,
    }
    env |= {f"ANTHROPIC_DEFAULT_{size}_MODEL": model for size in ("OPUS", "SONNET", "HAIKU")}
    env["CLAUDE_CODE_SUBAGENT_MODEL"] = model
    # That header changes the start of every prompt, and so empties the server's cache.
    env["CLAUDE_CODE_ATTRIBUTION_HEADER"] = "0"
    if endpoint.context:
        env["ANTHROPIC_CUSTOM_HEADERS"] = f"{_CONTEXT_HEADER}: {endpoint.context}"
    return Start([], env)


def _codex(endpoint: Endpoint, model: str) -> Start:
    provider = "model_providers.shunter"
    settings: Json = {
        "model": model,
        "model_provider": "shunter",
        "web_search": "disabled",
        f"{provider}.name": "Shunter",
        f"{provider}.base_url": f"{endpoint.url}/v1",
        f"{provider}.env_key": _KEY_VARIABLE,
        f"{provider}.stream_idle_timeout_ms": CALL_SECONDS * 1000,
    }
    if endpoint.context:
        settings["model_context_window"] = endpoint.context
        settings[f"{provider}.http_headers.{_CONTEXT_HEADER}"] = str(endpoint.context)
    arguments = []
    for key, value in settings.items():
        arguments += ["-c", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    return Start(arguments, {_KEY_VARIABLE: endpoint.token})


def _opencode(endpoint: Endpoint, model: str) -> Start:
    options: Json = {"baseURL": f"{endpoint.url}/v1", "apiKey": f"{{env:{_KEY_VARIABLE}}}"}
    options["timeout"] = False
    entry: Json = {"name": model}
    if endpoint.context:
        options["headers"] = {_CONTEXT_HEADER: str(endpoint.context)}
        output = min(endpoint.max_output_tokens, endpoint.context // 4)
        entry["limit"] = {"context": endpoint.context, "output": output}
    provider = {"npm": "@ai-sdk/openai-compatible", "name": "Shunter", "options": options}
    config = {
        "provider": {"shunter": provider | {"models": {model: entry}}},
        "model": f"shunter/{model}",
        "small_model": f"shunter/{model}",  # Or a session's title may be written in a cloud.
    }
    return Start([], {_KEY_VARIABLE: endpoint.token, "OPENCODE_CONFIG_CONTENT": json.dumps(config)})


TOOLS: dict[str, Callable[[Endpoint, str], Start]] = {
    "claude": _claude,
    "codex": _codex,
    "opencode": _opencode,
}
