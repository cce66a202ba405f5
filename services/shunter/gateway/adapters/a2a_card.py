"""The card by which an A2A client finds the agent. Anybody may read it, so it names no project."""

from importlib.metadata import version

from a2a import types
from a2a.server.request_handlers.response_helpers import agent_card_to_dict

from shunter_schemas import Json

_ABOUT = "Answers questions, uses tools and changes code. It asks before anything risky."


def card_at(url: str) -> Json:
    bearer = types.HTTPAuthSecurityScheme(scheme="Bearer", description="A Shunter API key.")
    card = types.AgentCard(
        name="Shunter",
        description=_ABOUT,
        version=version("shunter"),
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=protocol)
            for protocol in ("1.0", "0.3")
        ],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"key": types.SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[types.SecurityRequirement(schemes={"key": types.StringList()})],
        default_input_modes=["text/plain", "application/json", "application/pdf", "image/*"],
        default_output_modes=["text/plain", "application/json"],
        skills=[types.AgentSkill(id="task", name="Do a task", description=_ABOUT, tags=["agent"])],
    )
    return agent_card_to_dict(card)
