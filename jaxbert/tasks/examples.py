"""A task's examples, as they were read from a file."""

import hashlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.text.readers.tables import Table

_BAD_ROWS_SHOWN = 3


class FileOptions(NamedTuple):
    """Holds what the user said about how to read a task's files."""

    text_fields: tuple[str, ...] = ()
    label_field: str | None = None
    encoding: str = "utf-8"
    skip_bad: bool = False
    more_label_fields: tuple[str, ...] = ()  # if each label has a column of its own

    @property
    def label_fields(self) -> tuple[str, ...]:
        """Every column that the user named for labels."""
        return () if self.label_field is None else (self.label_field, *self.more_label_fields)


def file_options(
    text_field: str | Sequence[str],
    label_field: str | Sequence[str] | None,
    encoding: str,
    skip_bad: bool = False,
    task: str | None = None,
) -> FileOptions:
    """Checks a command's arguments about its files, and returns them as one value."""
    text_fields = (text_field,) if isinstance(text_field, str) else tuple(text_field)
    label_fields = (label_field,) if isinstance(label_field, str) else tuple(label_field or ())
    if len(text_fields) > (3 if is_spelling_of(task, "embedding") else 2):
        raise UserError("Give --text-field once, twice for a pair, or three times for the triples of --task embedding.")
    if len(label_fields) > 1 and not is_spelling_of(task, "multilabel"):
        raise UserError(
            f"--label-field names {len(label_fields)} columns, and this task has one label for a row. For several "
            "labels, use --task multilabel."
        )
    return FileOptions(text_fields, label_fields[0] if label_fields else None, encoding, skip_bad, label_fields[1:])


def is_spelling_of(spelling: Any, name: str) -> bool:
    """Returns whether the two name one task, whatever their case, hyphens and underscores."""
    return re.sub("[-_]", "", str(spelling).lower()) == re.sub("[-_]", "", name.lower())


class Example(NamedTuple):
    """Holds one row of a task's file."""

    texts: tuple[str, ...]  # one text, a pair, or the words to tag
    answer: Any = None
    number: int = 0  # of its line, row or question
    ids: Mapping[str, Any] = {}  # the cells that identify the row, which `predict` passes on


@dataclass(frozen=True)
class Examples:
    """Holds the rows of a task's file, with the columns that they came from."""

    source: str
    rows: list[Example]
    unit: str = "line"  # what the rows' numbers count
    text_fields: tuple[str, ...] = ()
    label_field: str | None = None
    counts: dict[str, int] = field(default_factory=dict)  # of faults that reading found
    class_names: Sequence[str] = ()  # what the file calls its numbered labels, if it says
    label_columns: tuple[str, ...] = ()  # in place of `label_field`, if a row has several labels
    table: Table | None = field(default=None, compare=False, repr=False)  # the whole file, if it is one

    def __post_init__(self) -> None:
        if not self.rows:
            raise UserError(f"{self.source} holds no examples. Check the file.")

    def error(self, number: int, message: str) -> UserError:
        """Returns an error that names the file and the row."""
        return UserError(f"{self.source}, {self.unit} {number}: {message}")

    def fingerprint(self) -> str:
        """Returns a hash of the texts and answers, by which a resumed run knows its data."""
        digest = hashlib.sha256()
        for example in self.rows:
            digest.update(ascii((example.texts, example.answer)).encode())
        return digest.hexdigest()[:32]


class BadRows:
    """Refuses a row that cannot be read or, with `--skip-bad`, counts it."""

    def __init__(self, options: FileOptions) -> None:
        self._may_skip = options.skip_bad
        self.count = 0

    def add(self, fault: str) -> None:
        """Takes the message about one row. If it returns, the caller leaves the row out."""
        if not self._may_skip:
            raise UserError(f"{fault} To leave such rows out and count them, give --skip-bad.") from None
        self.count += 1
        if self.count <= _BAD_ROWS_SHOWN:
            console.say(f"Leaving out {fault}")

    def passed(self, build: Callable[..., Example], *arguments: Any) -> list[Example]:
        """Returns a list of the one example that `build` makes, or an empty list if that row is bad."""
        try:
            return [build(*arguments)]
        except UserError as error:
            self.add(str(error))
            return []


def as_filled_text(value: Any, place: str) -> str:
    """Returns a cell as text without the spaces around it, and refuses an empty one."""
    if not (text := as_text(value, place).strip()):
        raise UserError(f"{place} is empty. Give it a text, or remove the row.")
    return text


def as_text(value: Any, place: str) -> str:
    """Returns a cell as text. A number is taken as it is written, and half of a UTF-16 pair is refused."""
    value = None if isinstance(value, float) and math.isnan(value) else value  # a data frame's empty cell
    if not isinstance(value, str | int | float):
        found = "is missing" if value is None else f"is a {type(value).__name__}"
        raise UserError(f"{place} {found}, and should be a text or a number. Mend it.")
    try:
        return value if isinstance(value, str) and value.isascii() else str(value).encode().decode()
    except UnicodeError:
        raise UserError(f"{place} is not valid Unicode. Mend it.") from None
