"""The checks that keep web pages from using a port that has no token."""

import ipaddress
import re
import socket
from urllib.parse import urlsplit

from shunter.config.models import is_private
from shunter.config.root import Config

from .cors import pattern_of

# Ollama's: pages on this machine, and desktop programs.
_OWN_ORIGINS = (
    *(f"{scheme}://*" for scheme in ("app", "file", "tauri", "vscode-webview", "vscode-file")),
    *(
        f"{scheme}://{host}{port}"
        for scheme in ("http", "https")
        for host in ("localhost", "127.0.0.1", "0.0.0.0")
        for port in ("", ":*")
    ),
)


class HostRules:
    def __init__(self, config: Config, bound_to: str, *, serves_pages: bool = False) -> None:
        self.origins = (*_OWN_ORIGINS, *config.cors_origins)
        self._pattern = re.compile(pattern_of(self.origins))
        self._is_on_loopback = _is_loopback(bound_to)
        self._serves_pages = serves_pages

    def refusal(self, host: str, origin: str | None) -> str | None:
        """The reason to refuse a request with these headers, if there is one."""
        name = _name_in(host)
        if self._is_on_loopback and not (name is not None and _is_local(name)):
            return f'The host "{host[:100]}" is not a name of this machine.'
        # Under a public name, the port's own origin is one that a stranger has rebound to it.
        is_own_page = origin in (f"http://{host}", f"https://{host}") and name and is_private(name)
        if origin and not (self._pattern.fullmatch(origin) or (self._serves_pages and is_own_page)):
            return f'The origin "{origin[:100]}" is not among cors_origins.'
        return None


def _name_in(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    return host == "localhost" or bool((address := _address(host)) and address.is_loopback)


def _is_local(name: str) -> bool:
    """A public name that leads to loopback is how a page gets round its browser's checks."""
    if address := _address(name):
        return not address.is_global
    own = name in ("", "localhost", socket.gethostname().lower())
    return own or name.endswith((".localhost", ".local", ".internal"))


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
