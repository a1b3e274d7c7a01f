"""Rows with named columns, from CSV, TSV, JSON Lines, Parquet or TFDS, as people and spreadsheets save them."""

import csv
import enum
import itertools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.text import tfds
from jaxbert.text.lines import MAX_LINE_CHARACTERS, MAX_WHOLE_CHARACTERS, format_of, numbered_lines, whole_text

Record = tuple[int, list[Any]]
_DELIMITERS = "\t,;|"
_LINES_ABOVE_HEADER = 20

csv.field_size_limit(MAX_LINE_CHARACTERS)


class Sureness(enum.IntEnum):
    """That some cells are the header."""

    NO = 0
    PERHAPS = 1
    SURELY = 2


HeaderTest = Callable[[list[str]], Sureness]


@dataclass(frozen=True)
class Table:
    columns: list[str]
    records: list[Record]  # each with the number of its line, or in Parquet of its row
    unit: str = "line"
    skipped: int = 0  # rows that are empty or repeat the header


def read_lines(path: Path, encoding: str) -> Table:
    lines = list(numbered_lines(path, encoding))
    records = [(number, [line]) for number, line in lines if line]
    return Table(["text"], records, skipped=len(lines) - len(records))


def read_table(path: Path, encoding: str, is_header: HeaderTest, unnamed: list[str] | None = None) -> Table:
    """`unnamed` are the columns of a file that has no header."""
    if tfds.is_split(path):
        return _tfds(path)
    if format_of(path) == ".parquet":
        return _parquet(path)
    if format_of(path) in (".xlsx", ".xls", ".ods"):
        raise UserError(f"{path} is a workbook. Save its sheet as CSV in UTF-8.")
    text = whole_text(path, encoding)
    if not text.strip():
        raise UserError(f"{path} is empty. Check the path.")
    if format_of(path) in (".json", ".jsonl", ".ndjson"):
        return _json(path, text)
    return _delimited(path, text.split("\n"), is_header, unnamed)


def _tfds(split: Path) -> Table:
    files = tfds.files_of(split)
    if sum(file.stat().st_size for file in files) > MAX_WHOLE_CHARACTERS:
        raise UserError(f"{split} is over the limit of {MAX_WHOLE_CHARACTERS:,} bytes for a task. Use a smaller split.")
    return _of_objects(list(enumerate((record for file in files for record in tfds.records(file)), 1)), "record")


def _parquet(path: Path) -> Table:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        if size > MAX_WHOLE_CHARACTERS:
            raise UserError(f"{path} unpacks to over the limit of {MAX_WHOLE_CHARACTERS:,} bytes. Split it.")
        table = file.read()
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from None
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return Table(table.column_names, [(number, list(row)) for number, row in enumerate(rows, 1)], "row")


def parse_json(path: Path, text: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise UserError(f"{path}, line {line}: not valid JSON ({getattr(error, 'msg', error)}). Mend it.") from None


def _json(path: Path, text: str) -> Table:
    """One object a line, or a list of them. A key that an object lacks is None."""
    if is_list := text.lstrip().startswith("["):
        objects = list(enumerate(parse_json(path, text), 1))
    else:
        objects = [(n, parse_json(path, line, n)) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    unit = "row" if is_list else "line"
    for number, value in objects:
        if not isinstance(value, dict):
            raise UserError(f'{path}, {unit} {number}: not an object such as {{"text": ...}}. Mend it.')
    return _of_objects(objects, unit)


def _of_objects(objects: list[tuple[int, Any]], unit: str) -> Table:
    columns = list(dict.fromkeys(key for _, value in objects for key in value))
    return Table(columns, [(number, [value.get(key) for key in columns]) for number, value in objects], unit)


def _delimited(path: Path, lines: list[str], is_header: HeaderTest, unnamed: list[str] | None) -> Table:
    start, delimiter, header = _find_header(path, lines, is_header)
    if unnamed and not is_header(header):
        start, header = -1, unnamed
    elif not is_header(header):
        return Table(header, [])  # the caller can say which column is missing
    elif any(line.strip(_DELIMITERS + " ") for line in lines[:start]):
        console.say(f"{path}: the header is on line {start + 1}, and the lines above it are passed over.")

    records, skipped = [], 0
    for number, cells in _records(path, lines, start + 1, delimiter, len(header)):
        cells = [cell.strip() for cell in cells]
        if not any(cells) or cells == header:
            skipped += 1
        elif len(cells) < len(header) or any(cells[len(header) :]):
            raise UserError(
                f"{path}, line {number}: {len(cells)} fields where there are {len(header)} columns. Mend the row: "
                f"a text that holds {delimiter!r} needs quotes round it."
            )
        else:
            records.append((number, cells[: len(header)]))
    return Table(header, records, skipped=skipped)


def _find_header(path: Path, lines: list[str], is_header: HeaderTest) -> tuple[int, str, list[str]]:
    """The surest and then the earliest, which may lie under a title. With none, the first line at its widest."""
    usual = "," if format_of(path) == ".csv" else "\t"
    filled = ((number, line) for number, line in enumerate(lines) if line.strip(_DELIMITERS + " "))
    readings = [
        (
            number,
            delimiter,
            [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))],
        )
        for number, line in itertools.islice(filled, _LINES_ABOVE_HEADER)
        for delimiter in usual + _DELIMITERS
    ] or [(0, usual, [])]
    first = readings[0][0]

    def merit(reading: tuple[int, str, list[str]]) -> tuple[int, int, bool, int]:
        number, delimiter, cells = reading
        sureness = is_header(cells)
        if number > first and sureness is Sureness.PERHAPS:
            sureness = Sureness.NO  # a row of data can look like that too
        return sureness, -number, delimiter == usual and len(cells) > 1, len(cells)

    return max(readings, key=merit)


def _records(path: Path, lines: list[str], start: int, delimiter: str, width: int) -> list[Record]:
    body = lines[start : len(lines) - (not lines[-1])]
    if delimiter != "\t":
        return list(_quoted(path, body, start, delimiter))
    # A spreadsheet quotes every field that holds a quote. In other tab-separated files a quote is only text.
    plain = [(number, line.split("\t")) for number, line in enumerate(body, start + 1)]
    if not re.fullmatch(r'(?:(?:"(?:[^"]++|"")*+"|[^"\t\n]*+)(?:[\t\n]|\Z))*+', "\n".join(body)):
        return plain
    quoted = list(_quoted(path, body, start, delimiter))
    joins_whole_rows = len(quoted) < len(plain) and all(len(cells) == width for _, cells in plain if any(cells))
    return plain if joins_whole_rows else quoted


def _quoted(path: Path, lines: list[str], start: int, delimiter: str) -> Iterator[Record]:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, strict=True, skipinitialspace=True)
    number = start + 1
    try:
        for cells in reader:
            yield number, list(cells)
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}: a quoted field does not end properly ({error}). Put quotes round the whole "
            "field and double those inside it, or save the file as TSV."
        ) from None
