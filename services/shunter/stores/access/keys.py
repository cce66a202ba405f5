"""API keys. A token is 192 random bits, so a plain hash of it can't be searched."""

import hashlib
import hmac
import secrets
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from typing import NamedTuple

from nats.js import JetStreamContext

from shunter.base.digests import id_from_key
from shunter.base.errors import Invalid, StateConflict
from shunter.config.secrets import API_KEY
from shunter_schemas import IssuedKey, KeyView, NewKey

from .bucket import AccessBucket

_NO_CLIENT = "_service"


class _KeyRecord(KeyView):
    digest: str
    old_digest: str | None = None
    old_until: datetime | None = None
    """Until then the token from before the latest rotation works too."""
    rotation: str | None = None
    """Stands for the request that made that rotation."""
    work_stopped: bool = False
    """It no longer works, and its tasks have been cancelled."""

    def accepts(self, token: str) -> bool:
        in_grace = self.old_until is not None and datetime.now(UTC) < self.old_until
        digests = (self.digest, self.old_digest if in_grace else None)
        given = _digest(token)
        return any(hmac.compare_digest(each, given) for each in digests if each)

    @cached_property
    def view(self) -> KeyView:
        return KeyView(**self.model_dump(include=set(KeyView.model_fields)))


class KeyVersion(NamedTuple):
    revision: int
    key: KeyView
    work_stopped: bool


class Keys:
    """Each is kept under `key.CLIENT.ID`. As a client's name, `*` stands for all and for none."""

    def __init__(self, js: JetStreamContext) -> None:
        self._bucket = AccessBucket(js)

    async def issue(self, new: NewKey, by: str, idempotency_key: str) -> IssuedKey:
        owner = new.client or _NO_CLIENT
        id = id_from_key(f"{owner}/{idempotency_key}")[:16]
        await self._check_name(new, id)
        token = _new_token(id)
        made = {"id": id, "created_at": datetime.now(UTC), "created_by": by}
        record = _KeyRecord(**dict(new), **made, digest=_digest(token))
        document = record.model_dump_json().encode()
        if await self._bucket.update(f"key.{owner}.{id}", lambda old: old or document) != document:
            fix = "Its token can't be shown again: revoke it, and make another."
            raise StateConflict(f'This request has already made the key "{id}". {fix}')
        return IssuedKey(**dict(record), token=token)

    async def _check_name(self, new: NewKey, id: str) -> None:
        """Usage is booked by a client and a name, and a service key may act for any client."""
        for other in await self.of("*"):
            same_client = new.service or other.service or other.client == new.client
            if other.name == new.name and other.id != id and same_client and other.works:
                fix = "Choose another name, or rotate or revoke that key."
                raise Invalid.at_fields({"name": f"the key {other.id} has this name. {fix}"})

    async def holder_of(self, token: str) -> KeyView | None:
        found = API_KEY.fullmatch(token)
        record = await self._find(f"key.*.{found[1]}") if found else None
        return record.view if record and record.accepts(token) else None

    async def rotate(self, key: KeyView, grace: float, idempotency_key: str) -> IssuedKey:
        """A repeat replaces the token that its caller never got, and keeps the old one's grace."""
        token, now, rotation = _new_token(key.id), datetime.now(UTC), id_from_key(idempotency_key)

        def rotated(stored: bytes) -> bytes:
            record = _KeyRecord.model_validate_json(stored)
            changes: dict[str, object] = {"digest": _digest(token)}
            if record.rotation != rotation:
                changes |= {"rotation": rotation, "rotated_at": now, "old_digest": record.digest}
                changes["old_until"] = now + timedelta(seconds=grace) if grace else None
            return record.model_copy(update=changes).model_dump_json().encode()

        stored = await self._bucket.update(f"key.{key.client or _NO_CLIENT}.{key.id}", rotated)
        return IssuedKey(**dict(_KeyRecord.model_validate_json(stored)), token=token)

    async def find(self, id: str) -> KeyView | None:
        return record.view if (record := await self._find(f"key.*.{id}")) else None

    async def of(self, client: str) -> list[KeyView]:
        """Oldest first."""
        stored = await self._bucket.values(f"key.{client}.*")
        keys = (_KeyRecord.model_validate_json(value).view for value in stored)
        return sorted(keys, key=lambda key: key.created_at)

    async def revoke(self, client: str, id: str) -> KeyView | None:
        """It stays on the list, as the record of approvals names it."""
        if (found := await self._find(f"key.{client}.{id}")) is None:
            return None
        key = f"key.{found.client or _NO_CLIENT}.{id}"
        return _KeyRecord.model_validate_json(await self._bucket.update(key, _revoked)).view

    async def changes(self, after: int) -> list[KeyVersion]:
        """The keys that were written after this revision."""
        found = []
        for entry in await self._bucket.changes("key.*.*", after):
            record = _KeyRecord.model_validate_json(entry.value)
            found.append(KeyVersion(entry.revision, record.view, record.work_stopped))
        return found

    async def note_work_stopped(self, key: KeyView) -> None:
        def noted(stored: bytes) -> bytes:
            record = _KeyRecord.model_validate_json(stored)
            return record.model_copy(update={"work_stopped": True}).model_dump_json().encode()

        await self._bucket.update(f"key.{key.client or _NO_CLIENT}.{key.id}", noted)

    async def _find(self, pattern: str) -> _KeyRecord | None:
        stored = await self._bucket.get(pattern)
        return _parsed(stored) if stored else None


@lru_cache(maxsize=1024)
def _parsed(stored: bytes) -> _KeyRecord:
    return _KeyRecord.model_validate_json(stored)


def _revoked(stored: bytes) -> bytes:
    if (record := _KeyRecord.model_validate_json(stored)).revoked_at:
        return stored
    return record.model_copy(update={"revoked_at": datetime.now(UTC)}).model_dump_json().encode()


def _new_token(id: str) -> str:
    return f"shk_{id}_{secrets.token_hex(24)}"


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
