"""The body that goes to a server of the caller's own protocol."""

from shunter.config.models import OLLAMA, ModelConfig
from shunter.config.tiers import listed_in_litellm
from shunter.protocols.anthropic import with_thinking_budget
from shunter.protocols.openai_chat import wants_usage
from shunter_schemas import Json, Sampling

from ..calls.sampling import with_defaults
from ..providers.compatible import is_compatible
from ..providers.ollama_api import keep_alive_of, load_options
from ..providers.openai_format import merged
from .defaults import without_clashes
from .responder import Call


async def body_to_send(call: Call) -> tuple[Json, list[str]]:
    """The body, and those of the caller's fields that it doesn't have as they were."""
    api, config, ignored = call.api, call.model.config, list[str]()
    name = config.id.removeprefix(OLLAMA) if config.ollama_base else config.served_name
    # A server written in Go would take "Model" for the model too.
    body = {k: v for k, v in call.body.items() if k.casefold() != "model"}
    body["destination" if api.action == "copy" else "model"] = name
    if call.request.action in ("chat", "complete"):
        body, ignored = await _with_config(call, body)
    if api.dialect.protocol == "ollama" and not api.manages:
        body, changed = _with_load_options(call, body)
        ignored += changed
    if call.slot.use:
        body |= call.slot.fields
    if needs_usage(call):
        given = body.get("stream_options")
        body["stream_options"] = (given if isinstance(given, dict) else {}) | {
            "include_usage": True
        }
    return body, ignored


def needs_usage(call: Call) -> bool:
    """A paid stream of OpenAI's must tell its usage, also to a caller who hasn't asked for it."""
    silent = call.api.dialect.protocol == "openai" and not wants_usage(call.body)
    return silent and call.streams and call.model.paid and not call.model.config.is_mistral


async def _with_config(call: Call, body: Json) -> tuple[Json, list[str]]:
    """What the config states is a default. Only its output limit also overrides the caller's."""
    dialect, config = call.api.dialect, without_clashes(call.model.config, call.request.chat)
    sampling = await with_defaults(Sampling(), call.model, config)
    defaults = config.options | sampling.model_dump(include={"temperature"}, exclude_none=True)
    options = merged(defaults, dialect.options_of(body))
    limits = _limits(call, options)
    changed = [name for name in limits if options.get(name) is not None]
    options |= limits
    if dialect.protocol == "ollama":
        body = body | {"options": options} if options else body
    else:
        body = options
    if sampling.think is not None:
        body = merged(_thinking(call, config, body), body)
    if dialect.protocol == "anthropic" and limits:
        body = with_thinking_budget(body)
    return body, changed


def _thinking(call: Call, config: ModelConfig, body: Json) -> Json:
    assert config.think is not None
    fields = call.api.dialect.thinking(body, config.think, own_server=is_compatible(config))
    if fields.get("thinking") == {"type": "adaptive"} and _needs_a_budget(config):
        limit = call.api.sampling_of(body).max_tokens or config.output_cap
        return with_thinking_budget({"thinking": {"type": "enabled"}, "max_tokens": limit})
    return fields


def _needs_a_budget(config: ModelConfig) -> bool:
    """Claude's older models have no adaptive thinking."""
    listed = listed_in_litellm(config.id)
    return bool(listed) and not listed.get("supports_adaptive_thinking")


def _limits(call: Call, options: Json) -> Json:
    """The fields to set, so that the output keeps to the config's limit and a paid one to any."""
    config, fields = call.model.config, call.api.dialect.limit_fields
    limit = call.model.default_limit
    if not limit:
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
    """The call gets the context of the load that serves it, which may be larger than its own."""
    assert call.request.outside
    config, asked = call.model.config, call.api.dialect.options_of(body)
    options = dict(asked)
    if "num_ctx" in call.request.outside.load_options:
        options.pop("num_ctx", None)
    options |= load_options(config, call.slot.num_ctx)
    changed = [f"options.{k}" for k, v in asked.items() if v is not None and options.get(k) != v]
    if options or asked:
        body = body | {"options": options}
    if not call.may_be_cut and body.get("truncate") is None:
        body["truncate"] = False
    keep_alive = keep_alive_of(config, body.pop("keep_alive", None))
    return body if keep_alive is None else body | {"keep_alive": keep_alive}, changed
