"""Reads the keys of a GGUF file."""

import struct
from functools import lru_cache

from shunter_schemas import Json

from .files import File


@lru_cache(maxsize=512)
def keys_of(file: File) -> Json:
    """The file's keys, without its long arrays. One that can't be read has none.

    Such a file is still served, as only llama.cpp can tell whether it runs.
    """
    from .key_reader import KeyReader  # It imports NumPy, which nothing else needs.

    try:
        fields = KeyReader(file.path).fields
        return {
            name: field.contents()
            for name, field in fields.items()
            if field.types and not name.startswith("GGUF.")
        }
    except (OSError, ValueError, KeyError, IndexError, OverflowError, struct.error):
        return {}
