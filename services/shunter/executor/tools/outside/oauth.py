"""OAuth for a remote MCP server. The SDK refreshes the tokens, which are in the data folder."""

from collections.abc import Awaitable, Callable
from functools import partial

from mcp.client import oauth

from shunter.base.paths import data_dir
from shunter.config.tools import McpServer


def auth_for(
    server: McpServer,
    client: str | None,
    open_url: Callable[[str], Awaitable[object]] | None = None,
) -> oauth.UserAuth:
    """`client` is one with an account of its own there. Only with `open_url` is a person asked."""
    config, url, registered = server.oauth, str(server.url), None
    assert config
    if config.client_id and config.issuer:
        registered = oauth.RegisteredClient(
            issuer=config.issuer, client_id=config.client_id, client_secret=config.client_secret
        )
    unattended = config.grant == "client_credentials"
    settings = oauth.ServerSettings(
        client=registered,
        issuer=config.issuer,
        grant=oauth.client_credentials if unattended else None,
        scopes=config.scopes or (() if unattended else None),
        redirect_uri=config.redirect_uri,
        allow_fixed_redirect_uri=bool(config.redirect_uri),
    )
    app = oauth.OAuthApp(
        "Shunter",
        store=oauth.InMemoryOAuthStore()
        if unattended
        else oauth.FileOAuthStore(data_dir() / "oauth", encryption_key=None),
        authorization_handler=open_url and partial(oauth.authorize_in_browser, open_url=open_url),
        server_settings={url: settings},
    )
    return app.auth(url, user_id=client or "_shared")
