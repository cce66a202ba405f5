"""API keys. A token is 192 random bits, so a plain hash of it can't be searched."""

import hashlib
import hmac
import secrets
from datetime import UTC, datetime

from nats.js import JetStreamContext

from shunter.runtime import streams
from shunter.runtime.admission import id_from_key
from shunter.runtime.buckets import Bucket
from shunter.runtime.errors import Refused
from shunter.runtime.secrets import API_KEY
from shunter_schemas import IssuedKey, KeyView, NewKey

_NO_CLIENT = "_service"


class _Kept(KeyView):
    digest: str

    @property
    def view(self) -> KeyView:
        return KeyView(**dict(self))


class Keys:
    """Each is kept under `key.CLIENT.ID`. As a client's name, `*` stands for all and for none."""

    def __init__(self, js: JetStreamContext) -> None:
        self._bucket = Bucket(js, streams.ACCESS)

    async def issue(self, new: NewKey, by: str, idempotency_key: str) -> IssuedKey:
        owner = new.client or _NO_CLIENT
        id = id_from_key(f"{owner}/{idempotency_key}")[:16]
        token = f"shk_{id}_{secrets.token_hex(24)}"
        made = {"id": id, "created_at": datetime.now(UTC), "created_by": by}
        kept = _Kept(**dict(new), **made, digest=_digest(token))
        while not (stored := await self._bucket.get(f"key.{owner}.{id}")).value:
            await self._bucket.replace(stored, kept.model_dump_json().encode())
        if _Kept.model_validate_json(stored.value) != kept:
            mend = "Its token can't be shown again: revoke it, and make another."
            raise Refused(409, f'This request has already made the key "{id}". {mend}')
        return IssuedKey(**dict(kept), token=token)

    async def holder_of(self, token: str) -> KeyView | None:
        found = API_KEY.fullmatch(token)
        kept = await self._kept(found[1]) if found else None
        return kept.view if kept and hmac.compare_digest(kept.digest, _digest(token)) else None

    async def find(self, id: str) -> KeyView | None:
        return kept.view if (kept := await self._kept(id)) else None

    async def of(self, client: str) -> list[KeyView]:
        """Oldest first."""
        latest = {s.key: s.value for s in await self._bucket.changes(f"key.{client}.*")}
        keys = (_Kept.model_validate_json(value).view for value in latest.values())
        return sorted(keys, key=lambda key: key.created_at)

    async def revoke(self, client: str, id: str) -> KeyView | None:
        """It stays on the list, as the record of approvals names it."""
        while (stored := await self._bucket.get(f"key.{client}.{id}")).value:
            if (kept := _Kept.model_validate_json(stored.value)).revoked_at:
                return kept.view
            revoked = kept.model_copy(update={"revoked_at": datetime.now(UTC)})
            await self._bucket.replace(stored, revoked.model_dump_json().encode())
        return None

    async def _kept(self, id: str) -> _Kept | None:
        stored = await self._bucket.get(f"key.*.{id}")
        return _Kept.model_validate_json(stored.value) if stored.value else None


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
