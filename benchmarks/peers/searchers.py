"""The peers of the search benchmarks. A job comes as JSON on stdin, and rankings go to stdout."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import bm25s
import numpy as np
import Stemmer
from semble.index.index import _build
from semble.types import ContentType


class _NoVectors:
    """semble wants a model, even where its search gives vectors no weight."""

    dim = 2

    def encode(self, texts: list[str], **options: Any) -> Any:
        return np.ones((len(texts), self.dim), np.float32)


def by_semble(folder: Path, queries: list[str], content: tuple[ContentType, ...]) -> Any:
    index = _build(folder, _NoVectors(), "none", content, False)
    found = (index.search(query, 10, alpha=0.0, rerank=True) for query in queries)
    return [[result.chunk.file_path for result in results] for results in found]


def by_bm25s(folder: Path, queries: list[str]) -> Any:
    files, stemmer, index = sorted(folder.iterdir()), Stemmer.Stemmer("english"), bm25s.BM25()
    tokens = partial(bm25s.tokenize, stopwords="en", stemmer=stemmer, show_progress=False)
    index.index(tokens([file.read_text() for file in files]), show_progress=False)
    found, _ = index.retrieve(tokens(queries), k=10, show_progress=False)
    return [[files[number].name for number in numbers] for numbers in found]


if __name__ == "__main__":
    peer, place, asked = json.load(sys.stdin)
    if peer == "bm25s":
        print(json.dumps(by_bm25s(Path(place), asked)))
    else:
        kinds = (ContentType.CODE,) if peer == "semble" else tuple(ContentType)
        print(json.dumps(by_semble(Path(place), asked, kinds)))
