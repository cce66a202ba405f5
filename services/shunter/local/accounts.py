"""The accounts of a NATS server: Shunter's own, and one for each outside user.

In a shared account, a user who may only submit could still write into the log, by naming one of
its subjects as the reply subject; and could read another's replies.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from shunter.base.errors import SetupError
from shunter.bus import subjects
from shunter_schemas.bus_api import JETSTREAM_PREFIX, OPERATIONS

_PULL = "$JS.API.CONSUMER.MSG.NEXT."


@dataclass(frozen=True)
class NatsUser:
    client: str
    password: str
    """As the config has it: in quotes, or a `$VARIABLE`."""
    submit_only: bool = False
    approves: bool = False

    @property
    def services(self) -> list[str]:
        """The subjects that it may send requests to."""
        client, consumer = self.client, f"{subjects.LOG}.{subjects.follower(self.client)}"
        if self.submit_only:
            return [subjects.submit(client), subjects.api(client, "submit")]
        operations = (name for name in OPERATIONS if self.approves or name != "decide")
        return [
            subjects.submit(client),
            *(subjects.api(client, name) for name in operations),
            f"$JS.API.CONSUMER.INFO.{consumer}",
            f"{_PULL}{consumer}",
            # In both of NATS's forms. Their lengths are exact, so neither fits another consumer's.
            f"$JS.ACK.{consumer}.*.*.*.*.*",
            f"$JS.ACK._.*.{consumer}.*.*.*.*.*",
        ]

    @property
    def user(self) -> str:
        return self.client if self.submit_only else user_of(self.client)

    @property
    def account(self) -> str:
        return "SUBMIT" if self.submit_only else f"CLIENT_{self.client}"


def user_of(client: str) -> str:
    return f"client-{client}"


def accounts(password: str, outsiders: Sequence[NatsUser]) -> str:
    """The `accounts` block of a server's config."""
    lines = [
        "accounts {",
        "  SHUNTER {",
        "    jetstream: enabled",
        f"    users: [{{user: shunter, password: {password}}}]",
        "    exports: [",
        *(f"      {export}" for export in _exports(outsiders)),
        "    ]",
        "  }",
        *(line for outsider in outsiders for line in _account(outsider)),
        "}",
    ]
    return "\n".join(lines) + "\n"


def accounts_for(clients: Sequence[str], *, approve: bool = False) -> str:
    """The same, with each password left to the server's environment."""
    owners: dict[str, str] = {}
    for client in clients:
        variable = f"$NATS_PASSWORD_{client.upper().replace('-', '_')}"
        if (other := owners.setdefault(variable, client)) != client:
            raise SetupError(f'"{other}" and "{client}" would share {variable}. Leave one out.')
    users = [NatsUser(client, name, approves=approve) for name, client in owners.items()]
    return accounts("$NATS_PASSWORD", users)


def _exports(outsiders: Sequence[NatsUser]) -> list[str]:
    importers: dict[str, list[str]] = {}
    for each in outsiders:
        exported = [
            f'service: "{subject}"'
            + (", response_type: stream" if subject.startswith(_PULL) else "")
            for subject in each.services
        ]
        exported += [] if each.submit_only else [f'stream: "{subjects.stored(each.client)}"']
        for what in exported:
            importers.setdefault(what, []).append(each.account)
    return [f"{{{what}, accounts: [{', '.join(names)}]}}" for what, names in importers.items()]


def _account(outsider: NatsUser) -> list[str]:
    stored, sent = subjects.stored(outsider.client), [f'"{_local(s)}"' for s in outsider.services]
    imports = [
        f'{{service: {{account: SHUNTER, subject: "{each}"}}'
        + (f', to: "{_local(each)}"}}' if each != _local(each) else "}")
        for each in outsider.services
    ]
    heard = '"_INBOX.>"'
    if not outsider.submit_only:
        # In its own account the events have the subjects that they have in the log.
        events = f"shunter.log.{outsider.client}.>"
        imports.append(f'{{stream: {{account: SHUNTER, subject: "{stored}"}}, to: "{events}"}}')
        heard += f', "{events}"'
    return [
        f"  {outsider.account} {{",
        "    users: [{",
        f'      user: "{outsider.user}", password: {outsider.password}',
        "      permissions: {",
        "        publish: [",
        *(f"          {subject}" for subject in sent),
        "        ]",
        f"        subscribe: [{heard}]",
        "      }",
        "    }]",
        "    imports: [",
        *(f"      {each}" for each in imports),
        "    ]",
        "  }",
    ]


def _local(subject: str) -> str:
    """The server itself answers `$JS.API` in every account, so the log's API has another prefix."""
    return subject.replace("$JS.API", JETSTREAM_PREFIX, 1)
