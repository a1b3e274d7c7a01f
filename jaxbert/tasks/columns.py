"""Which columns of a table hold the texts and the label."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.tasks.examples import Example, Examples, FileOptions, as_text
from jaxbert.text.lines import format_of, numbered_lines
from jaxbert.text.tables import Table, read_table

_PAIRS = [
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
]
_TEXTS = ["text", "sentence", "text_a", "review", "content", "comment"]
_LABELS = ["labels", "gold_label", "class", "category", "target", "sentiment", "score", "rating"]
_IDS = ["id", "idx", "index", "guid"]


class _Choice(NamedTuple):
    texts: tuple[int, ...]
    label: int | None
    is_by_name: bool


@dataclass(frozen=True)
class Columns:
    """Those that the user named; or else the `usual` ones, which a model was trained on; or else the obvious ones."""

    options: FileOptions
    usual_texts: tuple[str, ...]
    usual_label: str | None
    labelled: bool

    def read(self, path: Path, answer: Callable[[Any, str], Any], unnamed: list[str] | None = None) -> Examples:
        if self._is_plain_text(path):
            lines = [(number, [line]) for number, line in numbered_lines(path, self.options.encoding) if line]
            table = Table(["text"], lines)
        else:
            table = read_table(path, self.options.encoding, self._sureness, unnamed)
        try:
            texts, label, _ = self._choose(table.columns)
        except LookupError as missing:
            listed = ", ".join(repr(name[:30]) for name in table.columns[:20])
            raise UserError(f"{path}, {table.unit} 1: {missing.args[0]} Its columns are {listed}.") from None
        names = [_plain(column) for column in table.columns]
        id_column = next((names.index(name) for name in _IDS if name in names), None)

        def example(number: int, cells: list[Any]) -> Example:
            def place(column: int) -> str:
                return f"{path}, {table.unit} {number}: {table.columns[column]}"

            return Example(
                tuple(as_text(cells[column], place(column)) for column in texts),
                None if label is None else answer(cells[label], place(label)),
                number,
                None if id_column is None or cells[id_column] is None else str(cells[id_column]),
            )

        rows = [example(*record) for record in table.records]
        text_fields, label_field = (
            tuple(table.columns[c] for c in texts),
            None if label is None else table.columns[label],
        )
        found = Examples(
            str(path),
            rows,
            table.unit,
            text_fields,
            label_field,
            {"empty_texts": sum(not all(map(str.strip, row.texts)) for row in rows)},
        )
        labels = f", labelled by {label_field}" if label_field else ""
        console.say(f"{path}: {len(rows):,} rows of {' and '.join(text_fields)}{labels}.")
        return found

    def _is_plain_text(self, path: Path) -> bool:
        """A .txt to predict has a text on each line, unless its columns are named or it must hold pairs."""
        return format_of(path) == ".txt" and not (self.labelled or self.options.text_fields or self.usual_texts[1:])

    def _sureness(self, header: list[str]) -> int:
        try:
            choice = self._choose(header)
        except LookupError:
            return 0
        # A lone word such as "review" may as well be a row of data.
        return 2 if choice.is_by_name and (self.labelled or _plain(header[choice.texts[0]]) not in _TEXTS[3:]) else 1

    def _choose(self, header: Sequence[str]) -> _Choice:
        names = [_plain(column) for column in header]

        def find(wanted: Sequence[str]) -> tuple[int, ...]:
            if twice := [name for name in wanted if names.count(_plain(name)) > 1]:
                raise LookupError(f"two columns are called {twice[0]}. Rename one.")
            return tuple(names.index(_plain(name)) for name in wanted) if {*map(_plain, wanted)} <= {*names} else ()

        def given(wanted: Sequence[str]) -> tuple[int, ...]:
            if absent := [name for name in wanted if not find([name])]:
                raise LookupError(f"there is no column {absent[0]}.")
            return find(wanted)

        def only(candidates: Sequence[Sequence[str]]) -> tuple[int, ...]:
            found = [columns for wanted in candidates if (columns := find(wanted))]
            return found[0] if len(found) == 1 else ()

        texts = given(self.options.text_fields) or find(self.usual_texts)
        if not texts and not any(map(find, _PAIRS)):
            texts = find(["text"]) or only([[name] for name in _TEXTS])
        texts = texts or only(_PAIRS)
        label = given([self.options.label_field] if self.labelled and self.options.label_field else [])
        label = label or find([self.usual_label or "label"]) or find(["label"]) or only([[name] for name in _LABELS])
        is_by_name = bool(texts and (label or not self.labelled))

        others = tuple(
            c for c, name in enumerate(names) if name not in ("", "unnamed0", *_IDS) and c not in texts + label
        )
        if len(others) == 1 and not is_by_name and (texts or label):
            texts, label = texts or others, label or others
        if not texts:
            raise LookupError(
                "the text's column is not obvious. Name it with --text-field, in a header if there is none."
            )
        if self.labelled and (not label or label[0] in texts):
            raise LookupError("the label's column is missing or not obvious. Name it with --label-field.")
        if self.usual_texts and len(texts) != len(self.usual_texts):
            raise LookupError(
                f"the task reads {' and '.join(self.usual_texts)}. Name as many columns with --text-field."
            )
        return _Choice(texts, label[0] if self.labelled else None, is_by_name)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold() or name
