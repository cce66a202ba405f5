"""The pages' sessions and sign-in links. NATS keeps each under a keyed hash."""

import hmac
import secrets
from datetime import UTC, datetime, timedelta
from typing import Self

from nats.js import JetStreamContext

from shunter.bus import streams
from shunter.bus.buckets import Bucket, KvEntry
from shunter_schemas import KeyView, Model, SignInLink


class SessionOwner(Model):
    key: str | None
    """The id of the key whose rights it has. None for the admin token."""
    client: str
    """Whose pages it starts at."""
    rotated_at: datetime | None = None
    """The key's. A later rotation ends the session."""

    @classmethod
    def of(cls, key: KeyView | None, client: str) -> Self:
        return cls(key=key.id if key else None, client=client, rotated_at=key and key.rotated_at)


class _Grant(SessionOwner):
    expires_at: datetime


class Sessions:
    """The hashes are keyed with the admin token, so a new token signs everybody out."""

    def __init__(self, js: JetStreamContext, admin_token: str) -> None:
        self._bucket = Bucket(js, streams.SESSIONS)
        self._secret = admin_token.encode()

    async def link(self, holder: SessionOwner, seconds: float) -> SignInLink:
        code, expires_at = await self._grant("link", holder, seconds)
        return SignInLink(path=f"/ui/sign-in?code={code}", expires_at=expires_at)

    async def redeem(self, code: str) -> SessionOwner | None:
        """Use up a sign-in code, and give its owner.

        Only the first request with a code succeeds.
        """
        stored = await self._stored("link", code)
        holder = _holder(stored)
        return holder if holder and await self._bucket.replace(stored, b"") else None

    async def begin(self, holder: SessionOwner) -> str:
        """Gives the session's secret."""
        return (await self._grant("session", holder, streams.SESSION_SECONDS))[0]

    async def holder_of(self, secret: str) -> SessionOwner | None:
        return _holder(await self._stored("session", secret))

    async def end(self, secret: str) -> None:
        while (stored := await self._stored("session", secret)).value:
            await self._bucket.replace(stored, b"")

    async def _grant(self, kind: str, holder: SessionOwner, seconds: float) -> tuple[str, datetime]:
        secret, expires_at = secrets.token_hex(24), datetime.now(UTC) + timedelta(seconds=seconds)
        grant = _Grant(**dict(holder) | {"expires_at": expires_at})
        new = KvEntry(self._name(kind, secret), 0, b"")
        await self._bucket.replace(new, grant.model_dump_json().encode())
        return secret, expires_at

    async def _stored(self, kind: str, secret: str) -> KvEntry:
        return await self._bucket.get(self._name(kind, secret))

    def _name(self, kind: str, secret: str) -> str:
        return f"{kind}.{hmac.digest(self._secret, secret.encode(), 'sha256').hex()}"


def _holder(stored: KvEntry) -> SessionOwner | None:
    grant = _Grant.model_validate_json(stored.value) if stored.value else None
    return grant if grant and grant.expires_at > datetime.now(UTC) else None
