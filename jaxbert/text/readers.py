"""Corpus files as a stream of passages, so that no document needs to fit in memory."""

import collections
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple
from xml.sax.saxutils import unescape

from jaxbert.errors import UserError
from jaxbert.text import tfds
from jaxbert.text.lines import numbered_lines

PASSAGE_CHARACTERS = 2**15
_JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
_UNREAD_SUFFIXES = {".csv", ".tsv", ".parquet", ".arrow", ".xlsx", ".docx", ".pdf", ".xml", ".html"} | {
    ".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst",
}  # fmt: skip
_WIKI_OPENING = re.compile(r'<doc (?:[^>]*?title="(?P<title>.*)")?.*>', re.IGNORECASE)
_JSON_OPENING = re.compile(r'\[?\s*\{\s*"[^"]*"\s*:')
_LINES_LOOKED_AT = 5
_LINE_END = re.compile(r"\r\n?|\n")

Lines = Iterator[tuple[int, str]]
Document = Iterable[str]


class Passage(NamedTuple):
    """Consecutive lines of one document. A document with no text is one passage with no lines."""

    document: int
    lines: list[str]
    opens_document: bool


@dataclass(frozen=True)
class Corpus:
    files: list[Path]
    text_field: str = "text"
    encoding: str = "utf-8"
    first: int = 0
    stride: int = 1  # of the documents that are read

    def share(self, number: int, count: int) -> "Corpus":
        """One of `count` shares: whole files if there are enough, and else every so many documents."""
        if len(self.files) < count:
            return replace(self, first=number, stride=count)
        return replace(self, files=self.files[number::count])

    def __str__(self) -> str:
        more = f" and {len(self.files) - 3:,} more files" if self.files[3:] else ""
        return ", ".join(map(str, self.files[:3])) + more

    def passages(self) -> Iterator[Passage]:
        documents = itertools.chain.from_iterable(map(self._documents, self.files))
        for place, document in enumerate(documents):
            number, turn = divmod(place, self.stride)
            if turn != self.first:
                collections.deque(document, 0)  # the next one begins where this one's lines end
                continue
            lines: list[str] = []
            size, opens = 0, True
            for line in itertools.chain.from_iterable(map(_short_lines, document)):
                if size >= PASSAGE_CHARACTERS:
                    yield Passage(number, lines, opens)
                    lines, size, opens = [], 0, False
                lines.append(line)
                size += len(line)
            yield Passage(number, lines, opens)

    def _documents(self, path: Path) -> Iterator[Document]:
        if tfds.is_record_file(path):
            records = enumerate(tfds.records(path), 1)
            return (_field_lines(record, self.text_field, f"{path}, record {number}") for number, record in records)
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if suffix in _UNREAD_SUFFIXES:
            raise UserError(
                f"{path}: {suffix} files cannot be read. Save it as plain text or JSON Lines, gzipped or not."
            )
        lines = itertools.dropwhile(lambda line: not line[1], numbered_lines(path, self.encoding))
        if not (top := list(itertools.islice(lines, _LINES_LOOKED_AT))):
            return iter([[]])
        everything = itertools.chain(top, lines)
        # WikiExtractor's files have no suffix in either of its two forms.
        if suffix in _JSON_SUFFIXES or _JSON_OPENING.match(top[0][1]):
            return _json_documents(path, everything, self.text_field)
        if _WIKI_OPENING.fullmatch(top[0][1]):
            return _wiki_documents(path, everything)
        for number, line in top:
            if _JSON_OPENING.match(line) or _WIKI_OPENING.fullmatch(line):
                raise UserError(
                    f"{path}, line {number}: JSON or a <doc> tag near the top of a file that starts as plain text. "
                    "Remove the lines above it or, if it really is plain text, move that line further down."
                )
        return _plain_documents(everything)


def _plain_documents(lines: Lines) -> Iterator[Document]:
    runs = itertools.groupby((line for _, line in lines), key=bool)
    return (document for has_text, document in runs if has_text)


def _json_documents(path: Path, lines: Lines, field: str) -> Iterator[Document]:
    for number, line in lines:
        if line:
            yield _json_document(line, field, f"{path}, line {number}")


def _json_document(line: str, field: str, place: str) -> Document:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise UserError(f'{place}: not a JSON object. JSON Lines has one on each line: {{"{field}": "..."}}')
    return _field_lines(record, field, place)


def _field_lines(record: dict[str, Any], field: str, place: str) -> Document:
    if field not in record:
        raise UserError(f'{place}: no field "{field}". Choose one with --text-field: {", ".join(record)}.')
    text = record[field]
    if text is None:
        return []
    if not isinstance(text, str):
        raise UserError(f'{place}: "{field}" holds {type(text).__name__}, not text. See --text-field.')
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError(f"{place}: half of a surrogate pair, such as \\ud83d. Mend or remove it.") from None
    return filter(None, map(str.strip, _LINE_END.split(text)))


def _wiki_documents(path: Path, lines: Lines) -> Iterator[Document]:
    for number, line in lines:
        if not line:
            continue
        if not (opening := _WIKI_OPENING.fullmatch(line)):
            raise UserError(f"{path}, line {number}: text outside <doc>. Move it to a file of its own.")
        article = _wiki_article(lines, f"{path}, line {number}")
        start = list(itertools.islice(article, 2))
        is_redirect = start == [unescape(opening["title"] or "", {"&quot;": '"'})]
        yield [] if is_redirect else itertools.chain(start, article)


def _wiki_article(lines: Lines, place: str) -> Iterator[str]:
    for _, line in lines:
        if line in ("</doc>", "</DOC>"):
            return
        if _WIKI_OPENING.fullmatch(line):
            break
        if line:
            yield unescape(line) if "&" in line else line
    raise UserError(f"{place}: this <doc> has no </doc>. Was the file cut short?")


def _short_lines(line: str) -> Iterator[str]:
    """Breaks a huge line after a full stop or a space: tokenizers need much memory for each character."""
    start = 0
    while len(line) - start > PASSAGE_CHARACTERS:
        limit = start + PASSAGE_CHARACTERS
        breaks = (line.rfind(mark, limit - PASSAGE_CHARACTERS // 2, limit) for mark in (". ", "。", " "))
        end = next((found + 1 for found in breaks if found >= 0), limit)
        if piece := line[start:end].strip():
            yield piece
        start = end
    yield line[start:].lstrip()
