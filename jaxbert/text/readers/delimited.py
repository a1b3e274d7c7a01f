"""Reads CSV and TSV, as people and spreadsheets save them, as a stream."""

import csv
import enum
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.text.readers.lines import MAX_LINE_CHARACTERS, format_of

Record = tuple[int, list[Any]]  # the number of a line or row, and its cells
LINES_LOOKED_AT = 5  # to find the format of a file whose name does not show it
NUMBERED = ["1", "2", "..."]  # stands for the columns of a file without a header, as many as its first row has
_DELIMITERS = "\t,;|"
_LINES_ABOVE_HEADER = 20
# A spreadsheet quotes every field that holds a quote. In other tab-separated files a quote is only text.
_SPREADSHEET_ROW = re.compile(r'(?:(?:"(?:[^"]++|"")*+"|[^"\t\n]*+)(?:\t|\Z))*+')

csv.field_size_limit(MAX_LINE_CHARACTERS)


class Sureness(enum.IntEnum):
    """How sure it is that some cells are the header."""

    NO = 0
    PERHAPS = 1
    SURELY = 2


HeaderTest = Callable[[list[str]], Sureness]


def has_header(top: list[str], is_header: HeaderTest) -> bool:
    """Returns whether these first lines show that a file is a table of several columns, though its name does not."""
    if any("\t" in line and is_header(_cells(line, "\t")) is Sureness.SURELY for line in top):
        return True
    # Prose can list the word "text" too, but it puts a space after each comma.
    marks = (mark for mark in _DELIMITERS if mark in top[0] and f"{mark} " not in top[0])
    return any(is_header(_cells(top[0], mark)) is Sureness.SURELY for mark in marks)


def may_have_header(top: list[str], is_header: HeaderTest) -> bool:
    """Returns whether any of these lines could be the header, with any separator."""
    return any(is_header(_cells(line, mark)) for line in top for mark in _DELIMITERS)


class Delimited:
    """A CSV or TSV file, whose header and separator are found from its first lines.

    Each call of `lines` gives the file's lines from the first, without their ends. `unnamed` are the columns if there
    is no header.
    """

    def __init__(
        self, path: Path, lines: Callable[[], Iterator[str]], is_header: HeaderTest, unnamed: list[str] | None = None
    ) -> None:
        self._path, self._lines = path, lines
        self._start, self._delimiter, self.columns = _find_header(path, lines(), is_header)
        if unnamed and not is_header(self.columns):
            numbers = [str(number) for number in range(1, len(self.columns) + 1)]
            self._start, self.columns = 0, numbers if unnamed is NUMBERED else unnamed
        self.has_columns = bool(unnamed or is_header(self.columns))
        self.skipped = 0  # rows that are empty or repeat the header

    def row_above(self) -> list[str] | None:
        """Returns a row above the header that has as many cells, and so may be the real header."""
        rows = (_cells(line, self._delimiter) for line in itertools.islice(self._lines(), max(0, self._start - 1)))
        return next((cells for cells in rows if len([*filter(None, cells)]) == len(self.columns) > 1), None)

    def mention_title(self) -> None:
        """Tells the user if lines above the header are passed over."""
        if any(map(_is_filled, itertools.islice(self._lines(), max(0, self._start - 1)))):
            console.say(f"{self._path}: the header is on line {self._start}, and the lines above it are passed over.")

    def records(self, refuse: Callable[[int, str], None]) -> Iterator[Record]:
        """Yields the rows. For one that does not fit the columns, it calls `refuse` with the line and the fault."""
        width = len(self.columns)
        for number, cells in self._rows():
            cells = [cell.strip() for cell in cells]
            if not any(cells) or cells == self.columns:
                self.skipped += 1
            elif len(cells) < width or any(cells[width:]):
                remedy = f"Mend the row: a text that holds {self._delimiter!r} needs quotes round it."
                refuse(number, f"{len(cells)} fields where there are {width} columns. {remedy}")
            else:
                yield number, cells[:width]

    def _body(self) -> Iterator[str]:
        return itertools.islice(self._lines(), self._start, None)

    def _rows(self) -> Iterator[Record]:
        number = self._start + 1
        if self._delimiter == "\t" and not self._uses_quotes():
            yield from enumerate((line.split("\t") for line in self._body()), number)
            return
        ended = (f"{line}\n" for line in self._body())
        reader = csv.reader(ended, delimiter=self._delimiter, strict=True, skipinitialspace=True)
        try:
            for cells in reader:
                yield number, cells
                number = self._start + reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{self._path}, line {number}: a quoted field does not end properly ({error}). Put quotes round the "
                "whole field and double those inside it, or save the file as TSV."
            ) from None

    def _uses_quotes(self) -> bool:
        """Returns whether a TSV file's quotes enclose fields, as a spreadsheet's do, or are part of the text."""
        row: list[str] = []
        quotes = size = first_joined = 0
        lines_are_rows = True  # whether each line that quotes would join or change is a whole row without them
        for number, line in enumerate(self._body(), self._start + 1):
            if row or '"' in line:
                row.append(line)
                lines_are_rows &= not line or line.rstrip("\t").count("\t") < len(self.columns) <= line.count("\t") + 1
                quotes, size = quotes + line.count('"'), size + len(line)
                if size > MAX_LINE_CHARACTERS or not (quotes % 2 or _SPREADSHEET_ROW.fullmatch("\n".join(row))):
                    return False
                if not quotes % 2:
                    if len(row) > 1 and not first_joined:
                        first_joined = number + 1 - len(row)
                    row, size = [], 0
        if first_joined and not row and len(self.columns) == 1:
            raise UserError(
                f"{self._path}, line {first_joined}: in a TSV file of one column, this quote may open a text of "
                "several lines or belong to the text. Save it as CSV or JSON Lines."
            )
        return not row and not (first_joined and lines_are_rows)


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _is_filled(line: str) -> bool:
    return bool(line.strip(_DELIMITERS + " "))


def _find_header(path: Path, lines: Iterator[str], is_header: HeaderTest) -> tuple[int, str, list[str]]:
    """Returns the header's line, separator and cells.

    The header is the surest candidate, and of those the earliest. With no candidate it is the first line, split by the
    separator that gives the most cells.
    """
    usual = "," if format_of(path) == ".csv" else "\t"
    filled = ((number, line) for number, line in enumerate(lines, 1) if _is_filled(line))
    readings = [
        (number, mark, _cells(line, mark))
        for number, line in itertools.islice(filled, _LINES_ABOVE_HEADER)
        for mark in usual + _DELIMITERS
    ] or [(1, usual, [])]
    first = readings[0][0]

    def merit(reading: tuple[int, str, list[str]]) -> tuple[int, int, bool, int]:
        number, delimiter, cells = reading
        sureness = is_header(cells)
        if number > first and sureness is Sureness.PERHAPS:
            sureness = Sureness.NO  # a row of data can look like that too
        return sureness, -number, delimiter == usual and len(cells) > 1, len(cells)

    return max(readings, key=merit)
