"""An index of passages in memory, searched by BM25 with a preference for definitions and paths."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from tantivy import DocAddress, Document, Index, Occur, Query, SchemaBuilder, Searcher

from .passages import Passage, defined_in
from .terms import WORDS, Terms, spaced, words_in

_WRITER_BYTES = 64_000_000
_CANDIDATES = 100
_ROOT = 5
"""Words that share so many letters are taken for forms of one, which works in any language."""
_MOST_FORMS = 6
_IS_TEST = re.compile(r"(?i)(^|[/_.-])(tests?|specs?|benchmarks?|fixtures?)[/_.-]")
_DESCRIBES_CODE = re.compile(r"(?i)(^|/)(docs?|examples?)/")

# What a match counts for, beside one of a word in the text.
_OTHER_FORM, _IN_TITLE, _IN_PATH = 0.4, 0.6, 0.5
_DEFINES_NAME, _DEFINES_WORD, _IS_THE_FILE = 2.0, 0.2, 3.0
_AS_A_PHRASE, _IN_A_TEST, _IN_THE_DOCS = 2.0, 0.6, 0.75


def _new_index() -> Index:
    builder = SchemaBuilder()
    for name in ("path", "key"):
        builder.add_text_field(name, name == "path", tokenizer_name="raw", index_option="basic")
    for name in ("defines", "file"):
        builder.add_text_field(name, tokenizer_name="raw", index_option="basic")
    for name in ("title", "folders"):
        builder.add_text_field(name, tokenizer_name="words", index_option="freq")
    builder.add_text_field("words", tokenizer_name="words")
    builder.add_unsigned_field("line", stored=True)
    builder.add_bytes_field("text", stored=True)
    builder.add_bytes_field("heading", stored=True)
    index = Index(builder.build())
    index.config_reader("manual")
    index.register_tokenizer("words", WORDS)
    return index


class WordIndex:
    """Any thread may search it, while one at a time changes it."""

    def __init__(self) -> None:
        self._index = _new_index()
        self._schema = self._index.schema

    def replace(self, files: Mapping[str, Sequence[Passage]]) -> None:
        """Each file has these passages from now on, which may be none."""
        if not files:
            return
        with self._index.writer(_WRITER_BYTES, 1) as writer:
            for path, passages in files.items():
                writer.delete_documents_by_term("path", path)
                for passage in passages:
                    writer.add_document(_document(passage))
        self._index.reload()

    def search(self, terms: Terms) -> dict[Passage, float]:
        """The best passages, with their scores. Equal ones are in the order of their places."""
        searcher = self._index.searcher()
        query = Query.boolean_query([(Occur.Should, q) for q in self._queries(searcher, terms)])
        wants_tests = any(_IS_TEST.search(f"{word}/") for word in terms.as_written)
        scores = {}
        for score, address in searcher.search(query, _CANDIDATES, count=False).hits:
            passage = _passage(searcher, address)
            if _IS_TEST.search(passage.path):
                score *= 1 if wants_tests else _IN_A_TEST
            elif _DESCRIBES_CODE.search(passage.path):
                score *= _IN_THE_DOCS
            scores[passage] = round(score, 4)
        order = sorted(scores, key=lambda each: (-scores[each], each.path, each.line))
        return {passage: scores[passage] for passage in order}

    def with_keys(self, keys: Iterable[str]) -> list[Passage]:
        """One passage for each of these keys that the index has."""
        searcher = self._index.searcher()
        found = (searcher.search(self._term("key", key), 1, count=False).hits for key in keys)
        return [_passage(searcher, hits[0][1]) for hits in found if hits]

    def weights(self, terms: Terms) -> dict[str, float]:
        """How much a match of each word and each phrase says."""
        searcher = self._index.searcher()
        queries = {word: self._term("words", word) for word in terms.words}
        queries |= {phrase: self._phrase(phrase) for phrase in terms.phrases}
        return {term: _rarity(searcher, query) for term, query in queries.items()}

    def _phrase(self, phrase: str) -> Query:
        return Query.phrase_query(self._schema, "words", [*phrase.split()])

    def _queries(self, searcher: Searcher, terms: Terms) -> Iterator[Query]:
        for word in terms.words:
            forms = []
            if len(word) >= _ROOT:
                forms = searcher.terms_with_prefix("words", word[:_ROOT], limit=_MOST_FORMS)
            others = [self._term("words", form, _OTHER_FORM) for form, _ in forms if form != word]
            yield Query.disjunction_max_query([self._term("words", word), *others])
            yield self._term("title", word, _IN_TITLE)
            yield self._term("folders", word, _IN_PATH)
        for phrase in map(self._phrase, terms.phrases):
            yield Query.const_score_query(phrase, _rarity(searcher, phrase) * _AS_A_PHRASE)
        for word in terms.as_written:
            is_name = len(words_in(word)) > 1 or len(terms.as_written) <= 3
            defines = self._term("defines", word.lower())
            weight = _rarity(searcher, defines) * (_DEFINES_NAME if is_name else _DEFINES_WORD)
            yield Query.const_score_query(defines, weight)
            if "." in word or "/" in word:
                yield self._term("file", word.lower(), _IS_THE_FILE)

    def _term(self, field: str, term: str, weight: float = 1) -> Query:
        return Query.boost_query(Query.term_query(self._schema, field, term, "freq"), weight)


def ranked(texts: Mapping[str, str], query: str) -> dict[str, float]:
    """The scores of a few texts, by their names, which count as their titles."""
    index = WordIndex()
    index.replace({"": [Passage("", n, texts[name], name) for n, name in enumerate(texts)]})
    return {passage.heading: score for passage, score in index.search(Terms.of(query)).items()}


def _rarity(searcher: Searcher, query: Query) -> float:
    """The inverse document frequency. Unlike BM25, it doesn't hold its length against a passage."""
    count: int = searcher.search(query, 1).count  # type: ignore[attr-defined]
    return math.log(1 + searcher.num_docs / (1 + count))


def _document(passage: Passage) -> Document:
    defined = [*filter(None, map(defined_in, passage.text.split("\n")))]
    path = PurePosixPath(passage.path)
    document = Document()
    document.add_text("path", passage.path)
    document.add_text("key", passage.key)
    document.add_unsigned("line", passage.line)
    document.add_bytes("text", passage.text.encode())
    document.add_bytes("heading", passage.heading.encode())
    document.add_text("words", spaced(passage.text))
    document.add_text("title", spaced(" ".join([passage.heading, *defined])))
    document.add_text("folders", spaced(passage.path.removesuffix(path.suffix)))
    for name in defined:
        document.add_text("defines", name.lower())
    for name in {passage.path.lower(), path.name.lower()}:
        document.add_text("file", name)
    return document


def _passage(searcher: Searcher, address: DocAddress) -> Passage:
    stored = searcher.doc(address)
    text, heading = (bytes(stored[name][0]).decode() for name in ("text", "heading"))
    return Passage(stored["path"][0], stored["line"][0], text, heading)
