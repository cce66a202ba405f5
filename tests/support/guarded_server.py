"""An MCP server behind the SDK's own OAuth, whose user agrees at once. Its argument is a port."""

import secrets
import sys
import time

from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken
from mcp.types import ToolAnnotations

PORT = int(sys.argv[1])
URL = f"http://127.0.0.1:{PORT}"
issued = {}


class Provider:
    async def register_client(self, client_info):
        issued[client_info.client_id] = client_info

    async def get_client(self, client_id):
        return issued.get(client_id)

    async def authorize(self, client, params):
        fields = params.model_dump(exclude={"state", "scopes"})
        issued[code] = AuthorizationCode(
            **fields,
            code=(code := secrets.token_hex()),
            scopes=[],
            expires_at=time.time() + 60,
            client_id=client.client_id,
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return issued.pop(code, None)

    async def exchange_authorization_code(self, client, code, scopes=()):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        owner = {"client_id": client.client_id, "scopes": []}
        issued[access] = AccessToken(token=access, **owner)
        issued[refresh] = RefreshToken(token=refresh, **owner)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    load_refresh_token = load_authorization_code
    exchange_refresh_token = exchange_authorization_code

    async def load_access_token(self, token):
        return issued.get(token)


settings = AuthSettings(
    issuer_url=URL,
    resource_server_url=f"{URL}/mcp",
    validate_token_resource=False,
    client_registration_options=ClientRegistrationOptions(enabled=True),
)
server = MCPServer("guarded", log_level="ERROR", auth=settings, auth_server_provider=Provider())


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def look() -> str:
    """The token that it was called with is then no longer valid."""
    for token in [key for key, each in issued.items() if isinstance(each, AccessToken)]:
        del issued[token]
    return "Seen."


server.run("streamable-http", host="127.0.0.1", port=PORT)
