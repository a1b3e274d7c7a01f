"""Reads a whole table, with named columns, from CSV, TSV, JSON, Parquet, Arrow or TFDS."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jaxbert.errors import UserError
from jaxbert.text.readers import arrow, json_records, tfds
from jaxbert.text.readers.delimited import LINES_LOOKED_AT, Delimited, HeaderTest, Record, Sureness, has_header
from jaxbert.text.readers.lines import MAX_WHOLE_CHARACTERS, format_of, numbered_lines, whole_text

# Is given the message for a row that cannot be read. If it returns, the row is left out.
OnBadRow = Callable[[str], None]


@dataclass(frozen=True)
class Table:
    """The rows of a file, each with a cell for every column."""

    columns: list[str]
    records: list[Record]  # each with its number
    unit: str = "line"  # what the numbers count
    skipped: int = 0  # rows that are empty or repeat the header
    # The names that a data set gives to the numbers in a column, or in its lists. The cells keep the numbers.
    class_names: dict[str, list[str]] = field(default_factory=dict)


def _stop(message: str) -> None:
    raise UserError(message)


def read_table(
    path: Path,
    encoding: str,
    is_header: HeaderTest,
    unnamed: list[str] | None = None,
    on_bad_row: OnBadRow = _stop,
    may_be_lines: bool = False,
) -> Table:
    """Returns the table at `path`, which is a file or whatever `sources.find_table` gave.

    Args:
        path: A file, a pattern that matches the shards of one table, or a TFDS split.
        encoding: The encoding of a text file.
        is_header: Says how surely some cells are the header, which may lie under a title.
        unnamed: The columns of a delimited file that has no header.
        on_bad_row: Is told of each row that cannot be read. The default raises a UserError.
        may_be_lines: Whether a file that is plainly no table holds one text on each line, in a column called "text".
    """
    if tfds.is_split(path):
        return _tfds(path)
    if shards := shards_of(path):
        return _joined({shard: read_table(shard, encoding, is_header, unnamed, on_bad_row) for shard in shards})
    suffix = format_of(path)
    if suffix in arrow.SUFFIXES:
        return _arrow(path)
    if suffix in (".xlsx", ".xls", ".ods"):
        raise UserError(f"{path} is a workbook. Save its sheet as CSV in UTF-8.")
    text = whole_text(path, encoding)
    lines = text.removesuffix("\n").split("\n") if text else []
    is_json = json_records.is_json(path, lines[:LINES_LOOKED_AT])
    if may_be_lines and not is_json and not _has_columns(lines, is_header):
        return _one_text_a_line(lines)
    if not text.strip():
        raise UserError(f"{path} is empty. Check the path.")
    return _json(path, lines, on_bad_row) if is_json else _delimited(path, lines, is_header, unnamed, on_bad_row)


def is_structured(path: Path, encoding: str) -> bool:
    """Returns whether `path` is a table in a format that marks its own columns, as plain and tabbed text do not."""
    if tfds.is_split(path) or format_of(path) in (*arrow.SUFFIXES, ".csv") or shards_of(path):
        return True
    top = [line for _, line in itertools.islice(numbered_lines(path, encoding), LINES_LOOKED_AT)]
    return json_records.is_json(path, top)


def shards_of(path: Path) -> list[Path]:
    """Returns the files that a pattern matches, in order, or none if `path` is itself a file."""
    return sorted(path.parent.glob(path.name)) if "*" in path.name and not path.exists() else []


def _one_text_a_line(lines: list[str]) -> Table:
    records: list[Record] = [(number, [text]) for number, line in enumerate(lines, 1) if (text := line.strip())]
    return Table(["text"], records, skipped=len(lines) - len(records))


def _has_columns(lines: list[str], is_header: HeaderTest) -> bool:
    """Returns whether the lines begin with a header, or are several that each have a tab between two cells."""
    if not (filled := [text for line in lines if (text := line.strip())]):
        return False
    if is_header(filled[:1]) is Sureness.SURELY or has_header(filled[:LINES_LOOKED_AT], is_header):
        return True
    return len(filled) > 1 and all("\t" in text for text in filled)


def _joined(shards: dict[Path, Table]) -> Table:
    """Returns the shards as one table, whose rows are numbered from the first shard's first."""
    (first_path, first), *others = shards.items()
    for path, table in others:
        if sorted(table.columns) != sorted(first.columns) or table.class_names != first.class_names:
            raise UserError(f"{path} and {first_path.name} differ in their columns or classes. Name one file.")
    rows = []
    for table in shards.values():
        # Two columns may share a name, so names decide the order only where they must.
        is_alike = table.columns == first.columns
        order = [place if is_alike else table.columns.index(name) for place, name in enumerate(first.columns)]
        rows += [[cells[place] for place in order] for _, cells in table.records]
    skipped = sum(table.skipped for table in shards.values())
    return replace(first, records=list(enumerate(rows, 1)), unit="row", skipped=skipped)


def _tfds(split: Path) -> Table:
    files = tfds.files_of(split)
    if sum(file.size for file in files) > MAX_WHOLE_CHARACTERS:
        raise UserError(f"{split} is over the limit of {MAX_WHOLE_CHARACTERS:,} bytes for a task. Use a smaller split.")
    table = _of_objects(enumerate(itertools.chain.from_iterable(map(tfds.records, files)), 1), "record")
    return replace(table, class_names=tfds.class_names(split))


def _arrow(path: Path) -> Table:
    rows: list[list[Any]] = []
    size = 0
    with arrow.open_arrow(path) as file:
        for batch in file.batches(None):
            size += batch.nbytes
            if size > MAX_WHOLE_CHARACTERS:
                raise UserError(f"{path} unpacks to over the limit of {MAX_WHOLE_CHARACTERS:,} bytes. Split it.")
            rows += map(list, zip(*map(arrow.values_of, batch.columns), strict=True))
    return Table(file.columns, list(enumerate(rows, 1)), "row", class_names=file.class_names)


def _json(path: Path, lines: list[str], on_bad_row: OnBadRow) -> Table:
    unit, records = json_records.json_records(path, enumerate(lines, 1))
    objects = []
    for number, record in records:
        if fault := json_records.fault_in(record):
            on_bad_row(f"{path}, {unit} {number}: {fault}")
        else:
            objects.append((number, record))
    return _of_objects(objects, unit)


def _of_objects(records: Iterable[tuple[int, dict[str, Any]]], unit: str) -> Table:
    """Returns a table with a column for every key. Where an object lacks a key, its cell is None."""
    objects = list(records)
    columns = list(dict.fromkeys(key for _, value in objects for key in value))
    return Table(columns, [(number, [value.get(key) for key in columns]) for number, value in objects], unit)


def _delimited(
    path: Path, lines: list[str], is_header: HeaderTest, unnamed: list[str] | None, on_bad_row: OnBadRow
) -> Table:
    file = Delimited(path, lambda: iter(lines), is_header, unnamed)
    if not file.has_columns:
        return Table(file.columns, [])  # the caller can say which column is missing
    file.mention_title()
    records = list(file.records(lambda number, fault: on_bad_row(f"{path}, line {number}: {fault}")))
    return Table(file.columns, records, skipped=file.skipped)
