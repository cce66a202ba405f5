"""Keeps keys out of events and log lines."""

import json
import os
import re
from collections.abc import Iterable

from shunter.base.text import words_in

from .root import Config

HIDDEN = "[redacted]"
API_KEY = re.compile(r"shk_([0-9a-f]{16})_[0-9a-f]{48}")
"""The token of one of Shunter's own keys, with the key's id."""
GIT_TOKEN = "GIT_TOKEN"
"""How the name of the credential of a project that is added at run time ends."""
HOLDS_A_SECRET = "The arguments hold a secret, which the log would redact. Leave it out."

_SHORTEST_KEY = 12
_PLACEHOLDER_WORD = re.compile(
    r"sk|ant|proj|or|v1|no|not|none|null|empty|key|api|apikey|token|required|needed|used|unused"
    r"|dummy|fake|placeholder|example|your|goes|here|change|me|changeme|replace|with|for|is"
    r"|local|ollama|lm|studio|llama|cpp|vllm|openai|anthropic|abc123|1(2(34?5?6?7?8?9?0?)?)?"
    r"|(?P<sign>.)(?P=sign)*"
)
_SECRET_NAME = re.compile(
    r"(token|secret|pass(word|wd|phrase)|credentials?|cookie|authorization|(api|access|secret)key)$"
    r"|^(key|pass|pwd|auth|pat)$"
)
# As in JIRA_PROJECT_KEY and TOKEN_URL.
_NO_SECRET_NAME = re.compile(
    r"\b(project|issue|space|board|public|partition) key$"
    r"| (url|uri|endpoint|file|path|dir|sock|id|name|user|username|email|host|type|method)$"
)
_URL_PASSWORD = re.compile(  # Also a NATS token, which stands where a user's name would.
    r"(://[^/:@\s]*:|\b(?:nats|tls)://(?=[^/:@\s]+@))[^/@\s]+(?=@)|([?&]\w*password=)[^&\s\"]+"
)


def is_placeholder(value: str) -> bool:
    """Such as "ollama" or "sk-no-key-required". Redacting one would damage ordinary text."""
    words = re.findall(r"[^\W_]+", value.lower())
    return len(value) < _SHORTEST_KEY or (
        bool(words) and all(map(_PLACEHOLDER_WORD.fullmatch, words))
    )


def secret_of(key: str, variable: str) -> str | None:
    """The secret in a variable that a tool gets under this key: all of it, or a URL's password."""
    value = os.environ.get(variable, "").strip()
    if password := re.match(r"[\w+.-]+://[^/:@\s]*:([^/@\s]+)@", value):
        return password[1]
    is_file = value.startswith("/") and os.path.exists(value)  # noqa: PTH110
    return value if any(map(_names_a_secret, (key, variable))) and not is_file else None


def _names_a_secret(name: str) -> bool:
    words = words_in(name)
    return any(map(_SECRET_NAME.search, words)) and not _NO_SECRET_NAME.search(" ".join(words))


def is_redacted(value: object) -> bool:
    """Whether a secret has been taken out of this JSON value."""
    return HIDDEN in json.dumps(value)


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
        long = [key for key in keys if key and not is_placeholder(key)]
        self._spellings = {json.dumps(key, ensure_ascii=False)[1:-1] for key in long}

    @classmethod
    def of(cls, config: Config) -> "Secrets":
        # litellm finds a provider's key by such a name when no api_key_env is set.
        found = [value for name, value in os.environ.items() if name.endswith("_API_KEY")]
        found += [value.strip() for name, value in os.environ.items() if name.endswith(GIT_TOKEN)]
        variables = (each for source in config.tool_sources.values() for each in source.variables())
        found += [secret_of(key, name) or "" for key, name in variables]
        found += [url for each in config.recipients.values() for url in each.all_urls]
        found += [each.secret for each in (*config.receivers.values(), *config.triggers.values())]
        keys = [
            *(project.credential for project in config.projects.values()),
            *(source.credential for source in config.knowledge.values()),
            *(each.api_key for each in config.coding.agents.values()),
            *(each.oauth.client_secret for each in config.mcp.values() if each.oauth),
            *(each.api_key for each in config.models.values()),
            *(each.api_key for each in config.servers.values()),
        ]
        return cls([config.admin_token, *found, *keys])

    def found_in(self, value: object) -> bool:
        document = json.dumps(value, ensure_ascii=False)
        return self.redact(document) != document

    def redact(self, document: str) -> str:
        """The JSON document, less any key."""
        for spelling in self._spellings:
            document = document.replace(spelling, HIDDEN)
        return API_KEY.sub(HIDDEN, document)
