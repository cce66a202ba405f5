"""Keeps the config's defaults from making a call invalid that Claude would take as it came."""

from shunter.config.models import ModelConfig
from shunter.protocols.anthropic import LEAST_THINKING_BUDGET
from shunter_schemas import Chat, Sampling

_SAMPLERS = ("temperature", "top_p", "top_k")


def without_clashes(config: ModelConfig, chat: Chat) -> ModelConfig:
    """Claude takes no sampler while it thinks, nor `temperature` together with `top_p`."""
    if not config.is_claude or config.ollama_base:
        return config
    asked = chat.sampling or Sampling()
    own = {name for name in _SAMPLERS if getattr(asked, name) is not None}
    prefilled = any(message.role == "assistant" for message in chat.messages[-1:])
    limit = min(filter(None, [asked.max_tokens, config.max_output_tokens]), default=2**31)
    may_think = not (own or prefilled or chat.tool_choice == "required")
    think = config.think
    if think and not (may_think and limit > LEAST_THINKING_BUDGET):
        think = None
    clashing = set()
    if think if asked.think is None else asked.think:
        clashing = set(_SAMPLERS)
    elif own & {"temperature", "top_p"}:
        clashing = {"temperature", "top_p"}
    options = {name: value for name, value in config.options.items() if name not in clashing}
    temperature = None if "temperature" in clashing else config.temperature
    return config.model_copy(
        update={"think": think, "temperature": temperature, "options": options}
    )
