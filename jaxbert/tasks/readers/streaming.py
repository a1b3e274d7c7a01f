"""Reads some columns of a table, or the lines of a text file, without holding the file in memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from jaxbert.errors import UserError
from jaxbert.tasks.readers.columns import Header
from jaxbert.text.readers import arrow, json_records
from jaxbert.text.readers.delimited import LINES_LOOKED_AT, Delimited, Sureness, has_header
from jaxbert.text.readers.lines import checked_lines, format_of, numbered_lines
from jaxbert.text.readers.tables import shards_of

_Item = TypeVar("_Item")
OnSkipped = Callable[[str | None], None]  # is told of a row's fault, or of None for a row that is empty


def _refuse(fault: str | None) -> None:
    if fault:
        raise UserError(fault)


def stream_cells(
    path: Path, encoding: str, text_field: str | None, others: Sequence[str] = (), on_skipped: OnSkipped = _refuse
) -> Iterator[tuple[str, list[Any]]]:
    """Yields each row's place, and its cells: the text's, and then those of `others`, with None for any that it lacks.

    Without a `text_field`, the text is the obvious column, or each line of a file that is no table.
    """
    for file in shards_of(path) or [path]:
        if not file.is_file():  # its top is looked at before it is read, and a pipe would lose that
            raise UserError(f"{file} is a pipe or a TFDS data set, and only files are streamed. Save it as a file.")
        yield from _cells_in(file, encoding, text_field, others, on_skipped)


def _cells_in(
    path: Path, encoding: str, text_field: str | None, others: Sequence[str], on_skipped: OnSkipped
) -> Iterator[tuple[str, list[Any]]]:

    def text_column(names: Sequence[str]) -> tuple[int, ...]:
        header = Header(names)
        try:
            found = header.find(text_field) if text_field else header.obvious_texts()
        except LookupError as error:
            raise UserError(f"{path}: {error.args[0]}") from None
        return found if len(found) == 1 else ()

    def chosen(names: Sequence[str]) -> list[int | None]:
        if not (text := text_column(names)):
            cause = f"there is no column {text_field}" if text_field else "no single text is obvious"
            listed = ", ".join(repr(name[:30]) for name in names[:20])
            raise UserError(f"{path}: {cause}. Its columns are {listed}. Name one with --text-field.")
        return [
            text[0],
            *(next((at for at, name in enumerate(names) if name.lower() == other), None) for other in others),
        ]

    def picked(cells: Sequence[Any], columns: list[int | None]) -> list[Any]:
        return [None if at is None else cells[at] for at in columns]

    def is_header(cells: list[str]) -> Sureness:
        return Sureness.SURELY if text_column(cells) else Sureness.NO

    if format_of(path) in arrow.SUFFIXES:
        with arrow.open_arrow(path) as file:
            columns = chosen(file.columns)
            rows = (
                row for batch in file.batches(None) for row in zip(*map(arrow.values_of, batch.columns), strict=True)
            )
            yield from ((f"{path}, row {number}", picked(row, columns)) for number, row in enumerate(rows, 1))
        return
    top = list(itertools.islice(filter(None, (line for _, line in numbered_lines(path, encoding))), LINES_LOOKED_AT))
    if not top:
        raise UserError(f"{path} is empty. Check the path.")
    if json_records.is_json(path, top):
        unit, records = json_records.json_records(path, numbered_lines(path, encoding))
        by_keys: dict[tuple[str, ...], list[int | None]] = {}
        for number, record in records:
            fault, keys = json_records.fault_in(record), tuple(record) if isinstance(record, dict) else ()
            if not fault and keys not in by_keys and by_keys and not text_column(keys):
                fault = "it has no text."
            if fault:
                on_skipped(f"{path}, {unit} {number}: {fault}")
                continue
            columns = by_keys.get(keys) or by_keys.setdefault(keys, chosen(keys))
            yield f"{path}, {unit} {number}", picked(list(record.values()), columns)
    elif text_field or format_of(path) in (".csv", ".tsv") or has_header(top, is_header):
        table = Delimited(
            path, lambda: (line.removesuffix("\n") for _, line in checked_lines(path, encoding)), is_header
        )
        columns = chosen(table.columns)
        table.mention_title()
        for number, cells in table.records(lambda number, fault: on_skipped(f"{path}, line {number}: {fault}")):
            yield f"{path}, line {number}", picked(cells, columns)
        for _ in range(table.skipped):
            on_skipped(None)
    else:
        for number, line in numbered_lines(path, encoding):
            if line:
                yield f"{path}, line {number}", [line, *[None] * len(others)]
            else:
                on_skipped(None)


def titled(title: Any, text: str) -> str:
    """Returns a document's text after its title, if it has one, as BEIR embeds it."""
    return f"{title or ''} {text}".strip()


def in_chunks(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    """Yields the items in lists of `size`, of which the last may be shorter."""
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, size)):
        yield chunk
