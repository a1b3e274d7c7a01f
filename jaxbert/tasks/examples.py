"""A task's examples, as read from a file."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxbert.errors import UserError


class FileOptions(NamedTuple):
    """What the user said about a file."""

    text_fields: tuple[str, ...] = ()
    label_field: str | None = None
    encoding: str = "utf-8"


def file_options(text_field: str | Sequence[str], label_field: str | None, encoding: str) -> FileOptions:
    text_fields = (text_field,) if isinstance(text_field, str) else tuple(text_field)
    if len(text_fields) > 2:
        raise UserError("Give --text-field once, or twice for a pair.")
    return FileOptions(text_fields, label_field, encoding)


class Example(NamedTuple):
    texts: tuple[str, ...]  # one text, a pair, or the words to tag
    answer: Any = None
    number: int = 0  # of its line, row or question
    id: Any = None


@dataclass(frozen=True)
class Examples:
    source: str
    rows: list[Example]
    unit: str = "line"
    text_fields: tuple[str, ...] = ()
    label_field: str | None = None
    counts: dict[str, int] = field(default_factory=dict)  # of faults that reading found

    def __post_init__(self) -> None:
        if not self.rows:
            raise UserError(f"{self.source} holds no examples. Check the file.")

    def error(self, number: int, message: str) -> UserError:
        return UserError(f"{self.source}, {self.unit} {number}: {message}")

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for example in self.rows:
            digest.update(ascii((example.texts, example.answer)).encode())
        return digest.hexdigest()[:32]


def as_text(value: Any, place: str) -> str:
    """A number is taken as it is written. Half of a UTF-16 pair, which JSON can spell, is refused."""
    value = None if isinstance(value, float) and math.isnan(value) else value  # a data frame's empty cell
    if not isinstance(value, str | int | float):
        found = "is missing" if value is None else f"is a {type(value).__name__}"
        raise UserError(f"{place} {found}, and should be a text or a number. Mend it.")
    try:
        return value if isinstance(value, str) and value.isascii() else str(value).encode().decode()
    except UnicodeError:
        raise UserError(f"{place} is not valid Unicode. Mend it.") from None
