"""Short, stable digests of keys and of JSON values."""

import hashlib
import json
from typing import Any


def id_from_key(key: str) -> str:
    """The id of a task that names none: the same for every repeat of the same key."""
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:24]


def digest(*values: Any) -> str:
    """Stands for these JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
