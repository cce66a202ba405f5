"""The body that goes to a server of the caller's own protocol."""

from shunter.config.models import LOAD_OPTIONS, OLLAMA
from shunter.protocols.ollama import is_no_time
from shunter.protocols.openai_chat import wants_usage
from shunter_schemas import Json

from ..openai_format import merged
from ..providers.compatible import is_compatible
from ..providers.ollama_api import SHIFT, load_options
from .outlet import Call


def body_to_send(call: Call, think: bool | str | None) -> tuple[Json, list[str]]:
    """The body, and those of the caller's fields that it doesn't have as they were."""
    api, config, ignored = call.api, call.model.config, list[str]()
    name = config.id.removeprefix(OLLAMA) if config.ollama_base else config.served_name
    # A server written in Go would take "Model" for the model too.
    body = {k: v for k, v in call.body.items() if k.casefold() != "model"} | {"model": name}
    if call.request.action in ("chat", "complete"):
        body, ignored = _with_config(call, body, think)
    if config.ollama_base and not api.manages:
        body, fixed = _with_load_options(call, body)
        ignored += fixed
    if needs_usage(call):
        given = body.get("stream_options")
        body["stream_options"] = (given if isinstance(given, dict) else {}) | {
            "include_usage": True
        }
    return body, ignored


def needs_usage(call: Call) -> bool:
    """A paid stream of OpenAI's must tell its usage, also to a caller who hasn't asked for it."""
    silent = call.api.dialect.protocol == "openai" and not wants_usage(call.body)
    return silent and call.streams and call.model.paid


def _with_config(call: Call, body: Json, think: bool | str | None) -> tuple[Json, list[str]]:
    """What the config states is a default. Only its output limit also overrides the caller's."""
    dialect, config = call.api.dialect, call.model.config
    defaults = config.options | (
        {} if config.temperature is None else {"temperature": config.temperature}
    )
    options = merged(defaults, dialect.options_of(body))
    limits = _limits(call, options)
    changed = [name for name in limits if options.get(name) is not None]
    options |= limits
    if dialect.protocol == "ollama":
        body = body | {"options": options} if options else body
    else:
        body = options
    if think is not None:
        body = merged(dialect.thinking(body, think, own_server=is_compatible(config)), body)
    return body, changed


def _limits(call: Call, options: Json) -> Json:
    """The fields to set, so that the output keeps to the config's limit and a paid one to any."""
    config, fields = call.model.config, call.api.dialect.limit_fields
    if not (limit := config.output_cap if call.model.paid else config.max_output_tokens):
        return {}
    given = {name: options[name] for name in fields if options.get(name) is not None}
    # To llama.cpp and Ollama, a limit that is not positive is none.
    allowed = range(1, (config.max_output_tokens or 2**31 - 1) + 1)
    limits = {name: limit for name, n in given.items() if type(n) is not int or n not in allowed}
    if not given or (call.model.paid and set(given) == {"n_predict"}):  # Only llama.cpp has that.
        # OpenAI's own reasoning models refuse the older name.
        own = config.id.startswith("openai/") and not is_compatible(config)
        limits[fields[0 if own and call.api.action == "chat" else -1]] = limit
    return limits


def _with_load_options(call: Call, body: Json) -> tuple[Json, list[str]]:
    """In a queue, the config says how a model is loaded, and the queue when it is unloaded."""
    config, queued = call.model.config, call.slot.ticket is not None
    asked = call.api.dialect.options_of(body)
    options = {k: v for k, v in asked.items() if not (queued and k in LOAD_OPTIONS)}
    options |= load_options(config, call.slot.context.get("context"))
    body = body | {"options": options} if options or asked else body
    fixed = [f"options.{k}" for k, v in asked.items() if v is not None and options.get(k) != v]
    if queued and call.api.generates:
        fixed += ["shift"] * bool(body.get("shift"))
        body = body | SHIFT
    wanted = asked.get("num_ctx")
    if isinstance(wanted, int) and wanted > options.get("num_ctx", 0):
        body.setdefault("truncate", False)  # Or Ollama would cut a prompt that the caller made fit.
    keep_alive = body.get("keep_alive")
    if config.keep_alive is not None or (queued and is_no_time(keep_alive)):
        fixed += ["keep_alive"] * (keep_alive not in (None, config.keep_alive))
        body["keep_alive"] = config.keep_alive
    return body, fixed
