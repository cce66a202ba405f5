"""The `gguf` package's reader, made to read only what describes a model."""

import struct
from typing import Any

from gguf import GGUFReader, GGUFValueType

_LONGEST_ARRAY = 1024


class KeyReader(GGUFReader):
    """Skips the vocabulary, which the package takes seconds to read, and the tensors' data."""

    def _get_field_parts(self, offset: int, raw_type: int) -> Any:
        if raw_type == GGUFValueType.ARRAY:
            item_type, count = struct.unpack_from("<IQ", self.data.data, offset)
            if count > _LONGEST_ARRAY:
                return self._end_of(offset + 12, item_type, count) - offset, [], [], []
        return super()._get_field_parts(offset, raw_type)

    def _end_of(self, offset: int, item_type: int, count: int) -> int:
        if item_type != GGUFValueType.STRING:
            return offset + count * int(self.gguf_scalar_to_np[GGUFValueType(item_type)](0).nbytes)
        data = self.data.data
        for _ in range(count):
            offset += 8 + struct.unpack_from("<Q", data, offset)[0]
        return offset

    def _build_tensors(self, offset: int, fields: object) -> None:
        """A new llama.cpp may know quantisations that the package doesn't."""
