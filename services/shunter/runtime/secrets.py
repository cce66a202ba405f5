"""Keeps keys out of events and log lines."""

import json
import os
import re
from collections.abc import Iterable

from .config import Config

HIDDEN = "[redacted]"
API_KEY = re.compile(r"shk_([0-9a-f]{16})_[0-9a-f]{48}")
"""The token of one of Shunter's own keys, with the key's id."""
GIT_TOKEN = "GIT_TOKEN"
"""How the name of the credential of a project that is added at run time ends."""
# A shorter value is a placeholder such as "ollama". Replacing it would damage ordinary text.
_SHORTEST_KEY = 12
_URL_PASSWORD = re.compile(  # Also a NATS token, which stands where a user's name would.
    r"(://[^/:@\s]*:|\b(?:nats|tls)://(?=[^/:@\s]+@))[^/@\s]+(?=@)|([?&]\w*password=)[^&\s\"]+"
)


def hide_passwords(text: str) -> str:
    """The text, less the passwords of any URLs in it."""
    return _URL_PASSWORD.sub(r"\1\2***", text)


def for_downloads(*prefixes: str) -> dict[str, str]:
    """Of this process's environment: proxies, certificates, and the names that start like this."""
    wanted = ("PATH", "HOME", "SSL_CERT_", *prefixes)
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(wanted) or name.lower().endswith("_proxy")
    }


class Secrets:
    """The keys that this process knows."""

    def __init__(self, keys: Iterable[str | None] = ()) -> None:
        long = [key for key in keys if key and len(key) >= _SHORTEST_KEY]
        self._spellings = {json.dumps(key, ensure_ascii=False)[1:-1] for key in long}

    @classmethod
    def of(cls, config: Config) -> "Secrets":
        # litellm finds a provider's key by such a name when no api_key_env is set.
        found = [value for name, value in os.environ.items() if name.endswith("_API_KEY")]
        found += [value.strip() for name, value in os.environ.items() if name.endswith(GIT_TOKEN)]
        variables = (each for source in config.tool_sources.values() for each in source.variables())
        found += [os.environ.get(name, "").strip() for name, secret in variables if secret]
        found += [config.webhook.secret] if config.webhook else []
        keys = [
            *(project.credential for project in config.projects.values()),
            *(each.api_key for each in config.coding.agents.values()),
            *(each.api_key for each in config.models.values()),
        ]
        return cls([config.admin_token, *found, *keys])

    def redact(self, document: str) -> str:
        """The JSON document, less any key."""
        for spelling in self._spellings:
            document = document.replace(spelling, HIDDEN)
        return API_KEY.sub(HIDDEN, document)
