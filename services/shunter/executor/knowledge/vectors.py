"""The passages' vectors, in PostgreSQL with pgvector. They can always be made again.

A search scans the vectors' signs, which are a sixteenth of their size, and then compares the
nearest in full. That needs no index to be built, and works with any number of dimensions.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sqlalchemy import text

from shunter.stores.database import Database

from .models import Vector

MIGRATIONS = Path(__file__).with_name("migrations")
_CANDIDATES, _NEAREST = 1000, 100

_ADD = """
    WITH added AS (
        INSERT INTO knowledge_vectors
        SELECT :collection, key, CAST(vector AS halfvec)
        FROM unnest(CAST(:keys AS uuid[]), CAST(:vectors AS text[])) AS given (key, vector)
        ON CONFLICT DO NOTHING
        RETURNING collection, key, binary_quantize(vector)
    )
    INSERT INTO knowledge_signs SELECT * FROM added
"""
_SEARCH = f"""
    WITH query AS MATERIALIZED (SELECT CAST(CAST(:vector AS text) AS halfvec) AS vector),
    candidates AS MATERIALIZED (
        SELECT key FROM knowledge_signs
        WHERE collection = :collection AND length(signs) = :dimensions
        ORDER BY CAST(signs AS "bit") <~> (SELECT binary_quantize(vector) FROM query)
        LIMIT {_CANDIDATES}
    )
    SELECT key, 1 - (
        SELECT vector <=> (SELECT vector FROM query) FROM knowledge_vectors
        WHERE collection = :collection AND key = candidates.key
    ) AS similarity
    FROM candidates ORDER BY similarity DESC LIMIT {_NEAREST}
"""


def collection_of(source: str, model: str) -> int:
    """Vectors of two models can't be compared, so each pair has a collection of its own."""
    return int.from_bytes(hashlib.sha256(f"{source}/{model}".encode()).digest()[:7])


class Vectors:
    """Every method raises Unavailable while PostgreSQL is down."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, collection: int, vectors: Mapping[str, Vector]) -> None:
        written = [json.dumps(vector.tolist()) for vector in vectors.values()]
        await self._run(_ADD, collection=collection, keys=[*vectors], vectors=written)

    async def keys(self, collection: int) -> set[str]:
        joined = "replace(string_agg(CAST(key AS text), ' '), '-', '')"
        statement = f"SELECT {joined} FROM knowledge_signs WHERE collection = :collection"
        keys = (await self._run(statement, collection=collection))[0][0]
        return set((keys or "").split())

    async def nearest(self, collection: int, vector: Vector) -> dict[str, float]:
        """The keys of the nearest vectors, with their cosines."""
        values = {"vector": json.dumps(vector.tolist()), "dimensions": len(vector)}
        rows = await self._run(_SEARCH, collection=collection, **values)
        return {key.hex: similarity for key, similarity in rows}

    async def remove(self, collection: int, keys: Iterable[str]) -> None:
        statement = (
            "DELETE FROM knowledge_vectors WHERE collection = :collection AND key = ANY(:keys)"
        )
        await self._run(statement, collection=collection, keys=[*keys])

    async def keep_only(self, collections: Iterable[int]) -> None:
        statement = "DELETE FROM knowledge_vectors WHERE collection <> ALL(:kept)"
        await self._run(statement, kept=[*collections])

    async def _run(self, statement: str, **values: object) -> list[Any]:
        async with self._database.transaction(single=True) as connection:
            result = await connection.execute(text(statement), values)
            return list(result) if result.returns_rows else []
