"""Finds which columns of a table hold the texts, the label and the ids, and reads them as examples."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.tasks.examples import BadRows, Example, Examples, FileOptions, as_text
from jaxbert.text.readers.delimited import NUMBERED, Sureness
from jaxbert.text.readers.lines import format_of, numbered_lines
from jaxbert.text.readers.tables import Table, read_table

_PAIRS = [
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "text"),
    ("question", "passage"),
    *(("query", second) for second in ("text", "sentence", "passage", "document")),
]
_TEXTS = ["sentence", "text_a", "review", "content", "comment"]
# Beside a text, a column with one of these names is likely to be the other half of a pair.
_HALVES = [
    *{name for pair in _PAIRS for name in pair} - {"text", *_TEXTS},
    *("answer", "aspect", "claim", "context", "evidence", "prompt", "reply", "response"),
]
_LABELS = ["labels", "gold_label", "class", "category", "target", "sentiment", "score", "rating"]
_IDS = ["id", "idx", "index", "guid"]
_OTHER_ID = re.compile(r".*[\W_](?i:id)|.*[a-z](Id|ID)|(?i:id)[\W_].+|(?i:u?uid|[dqps]id|docid)")
_ROWS_LOOKED_AT, _PROSE_WORDS = 100, 4

Cell = Callable[[Any, str], Any]  # takes a cell and the name of its place, and returns its value


class _Choice(NamedTuple):
    texts: tuple[int, ...]
    label: int | None
    is_guessed: bool  # one of them is merely the column that was left


class Header:
    """Finds columns whatever their case and punctuation. Each method returns () for what is not there."""

    def __init__(self, cells: Sequence[str]) -> None:
        self._cells = cells
        self._names = [_plain(cell) for cell in cells]

    def find(self, *wanted: str) -> tuple[int, ...]:
        """Returns the places of the named columns, if all are there. A name that two columns share is a LookupError."""
        places = {name: self._places(name) for name in wanted}
        if twice := [name for name in wanted if places[name][1:]]:
            raise LookupError(f"two columns are called {twice[0]}. Rename one.")
        return tuple(places[name][0] for name in wanted) if all(places.values()) else ()

    def _places(self, name: str) -> list[int]:
        """Returns where a name fits. Punctuation counts if it tells columns apart, as it does c, c# and c++."""
        alike = [at for at, plain in enumerate(self._names) if plain == _plain(name)]
        return [at for at in alike if self._cells[at].strip().casefold() == name.strip().casefold()] or alike

    def require(self, *wanted: str) -> tuple[int, ...]:
        """Returns the places of the named columns, and raises a LookupError if one is missing."""
        if absent := [name for name in wanted if not self.find(name)]:
            raise LookupError(f"there is no column {absent[0]}.")
        return self.find(*wanted)

    def first_of(self, names: Sequence[str]) -> tuple[int, ...]:
        """Returns the place of the first of these names that a column has."""
        return next(filter(None, map(self.find, names)), ())

    def obvious_texts(self) -> tuple[int, ...]:
        """Returns the place of the one text, or the one pair of texts, that has a usual name."""
        pairs = [found for pair in _PAIRS if (found := self.find(*pair))]
        return _sole(pairs) if pairs else self.find("text") or _sole([self.find(name) for name in _TEXTS])

    def obvious_label(self) -> tuple[int, ...]:
        """Returns the place of the one label that has a usual name."""
        return self.find("label") or _sole([self.find(name) for name in _LABELS])

    def last_left(self, taken: tuple[int, ...]) -> tuple[int, ...]:
        """Returns the place of the only column that is neither taken nor an id."""
        idle = ("", "unnamed0")  # "Unnamed: 0" is a data frame's index
        used = {*taken, *self.ids().values()}
        left = [(at,) for at, name in enumerate(self._names) if name not in (*idle, *_IDS) and at not in used]
        # A label may be called category_id.
        return _sole(left or [(at,) for at in used - {*taken} if self._names[at] not in _IDS])

    def ids(self) -> dict[str, int]:
        """Returns the columns that identify a row by their names. The chief one is also called "id"."""
        others = {cell: at for at, cell in enumerate(self._cells) if _OTHER_ID.fullmatch(cell.strip())}
        chief = [self._names.index(name) for name in _IDS if name in self._names] or list(others.values())
        return {"id": chief[0]} | others if chief else {}


@dataclass(frozen=True)
class Columns:
    """Reads the columns that the user named, or else the `usual` ones of a model, or else the obvious ones."""

    options: FileOptions
    usual_texts: tuple[str, ...]
    usual_label: str | None
    labelled: bool
    # Names that a task knows for its one text and its label. They are tried in order, before the general ones.
    own_texts: Sequence[str] = ()
    own_labels: Sequence[str] = ()
    may_be_pairs: bool = True
    # For a task whose texts have roles, such as good and bad: the sets of names that it knows. No others are guessed.
    only_texts: Sequence[tuple[str, ...]] = ()
    needs_label: bool = True

    def read(
        self, path: Path, answer: Cell, unnamed: list[str] | None = None, text: Cell | Sequence[Cell] = as_text
    ) -> Examples:
        """Returns the examples of a table.

        Args:
            path: The table.
            answer: Reads a label's cell.
            unnamed: The table's columns, if it has no header.
            text: Reads a text's cell. It may be a sequence, with a function for each text.
        """
        readers = [text] * 3 if callable(text) else text
        bad_rows = BadRows(self.options)
        may_be_lines = format_of(path) == ".txt" and not (
            self.labelled or self.options.text_fields or self.usual_texts[1:] or self.only_texts
        )
        if self._numbers_its_columns(path):
            table = read_table(path, self.options.encoding, lambda cells: Sureness.NO, NUMBERED, bad_rows.add)
        else:
            table = read_table(path, self.options.encoding, self._sureness, unnamed, bad_rows.add, may_be_lines)
        texts, label, is_guessed = self._choose_in(path, table)
        id_columns = {name: at for name, at in Header(table.columns).ids().items() if at not in (*texts, label)}

        def example(number: int, cells: list[Any]) -> Example:
            def place(column: int) -> str:
                return f"{path}, {table.unit} {number}: {table.columns[column]}"

            return Example(
                tuple(read(cells[column], place(column)) for read, column in zip(readers, texts, strict=False)),
                None if label is None else answer(cells[label], place(label)),
                number,
                {name: str(cells[at]) for name, at in id_columns.items() if cells[at] is not None},
            )

        rows = [row for record in table.records for row in bad_rows.passed(example, *record)]
        text_fields = tuple(table.columns[column] for column in texts)
        label_field = None if label is None else table.columns[label]
        counts = {
            "skipped_rows": table.skipped,
            "bad_rows": bad_rows.count,
            "empty_texts": sum(not all("".join(text).strip() for text in row.texts) for row in rows),
        }
        class_names = table.class_names.get(label_field or "", ())
        examples = Examples(str(path), rows, table.unit, text_fields, label_field, counts, class_names, table=table)
        found = f"{path}: {len(rows):,} rows of {' and '.join(text_fields)}"
        found += f", labelled by {label_field}." if label_field else "."
        if is_guessed:
            console.warn(f"{found} If those are not the columns, give --text-field and --label-field.")
        elif self._is_free_to_choose(texts) and (prose := _other_prose(table, {*texts, label})):
            console.warn(f"{found} The text in {prose} is not read. For a pair, give --text-field twice.")
        else:
            console.say(found)
        return examples

    def _numbers_its_columns(self, path: Path) -> bool:
        """Returns whether the columns are asked for by their numbers, in a file that has no header."""
        names = (*(self.options.text_fields or self.usual_texts), *self.options.label_fields)
        if not (names and all(map(str.isdecimal, names)) and format_of(path) in (".csv", ".tsv") and path.is_file()):
            return False
        first = next(filter(None, (line for _, line in numbered_lines(path, self.options.encoding))), "")
        cells = [cell.strip(' "') for cell in re.split("[\t,;|]", first)]
        has_text = any(cell and not cell.isdecimal() for cell in cells)
        is_header = set(names) <= set(cells) and (len(names) > 1 or not has_text)
        return not (is_header or (not self.options.text_fields and Header(cells).obvious_texts()))

    def _choose_in(self, path: Path, table: Table) -> _Choice:
        try:
            choice = self._choose(table.columns)
            halves = (at for name in _HALVES for at in Header(table.columns).find(name))
            if self._is_free_to_choose(choice.texts) and (others := set(halves) - {*choice.texts, choice.label}):
                text, other = table.columns[choice.texts[0]], table.columns[min(others)]
                raise LookupError(
                    f"{text} and {other} may be a pair. Give --text-field for each of them in order, or "
                    f"--text-field {text} to read that alone."
                )
        except LookupError as missing:
            listed = ", ".join(repr(name[:30]) for name in table.columns[:20])
            raise UserError(f"{path}, {table.unit} 1: {missing.args[0]} Its columns are {listed}.") from None
        return choice

    def _is_free_to_choose(self, texts: tuple[int, ...]) -> bool:
        """Returns whether one text was chosen where nothing says that the task does not read a pair."""
        return self.may_be_pairs and len(texts) == 1 and not (self.options.text_fields or self.usual_texts)

    def _sureness(self, cells: list[str]) -> Sureness:
        try:
            choice = self._choose(cells)
        except LookupError:
            return Sureness.NO
        # A lone word such as "review" may as well be a row of data.
        is_lone_word = not self.labelled and cells[choice.texts[0]].casefold() in (*_TEXTS, *self.own_texts)
        return Sureness.PERHAPS if choice.is_guessed or (is_lone_word and not cells[1:]) else Sureness.SURELY

    def _choose(self, cells: Sequence[str]) -> _Choice:
        header, named_label = Header(cells), self.options.label_field
        texts = header.require(*self.options.text_fields) or header.find(*self.usual_texts)
        if self.only_texts:
            texts = texts or next(filter(None, (header.find(*names) for names in self.only_texts)), ())
            if not texts:
                usual = " and ".join(self.only_texts[0])
                raise LookupError(f"there are no columns {usual}. Name yours, in that order, with --text-field.")
        texts = texts or header.first_of(self.own_texts) or header.obvious_texts()
        if not self.needs_label:
            label = header.require(named_label) if named_label else header.first_of(self.own_labels)
            return _Choice(texts, label[0] if label else None, is_guessed=False)
        if self.labelled and named_label:
            label = header.require(named_label)
        else:
            label = header.first_of([*filter(None, [self.usual_label]), *self.own_labels]) or header.obvious_label()
        is_guessed = not texts or (self.labelled and not label)
        if is_guessed and (texts or label) and not self.usual_texts:
            texts, label = texts or header.last_left(label), label or header.last_left(texts)
        if not texts or len(texts) != len(self.usual_texts or texts) or (texts[1:] and not self.may_be_pairs):
            cause = f"the task reads {' and '.join(self.usual_texts)}" if self.usual_texts else "no text is obvious"
            raise LookupError(f"{cause}. Name the columns with --text-field: by their numbers, if there is no header.")
        if self.labelled and (not label or label[0] in texts):
            cause = f"there is no column {self.usual_label}" if self.usual_label else "no label is obvious"
            raise LookupError(f"{cause}. Name the label's column with --label-field.")
        return _Choice(texts, label[0] if self.labelled else None, is_guessed)


def _other_prose(table: Table, taken: set[int | None]) -> str | None:
    """Returns the name of an unused column in which most cells are several words long."""
    top = [cells for _, cells in table.records[:_ROWS_LOOKED_AT]]
    for at, name in enumerate(table.columns):
        long_cells = sum(isinstance(cells[at], str) and len(cells[at].split()) >= _PROSE_WORDS for cells in top)
        if at not in taken and 2 * long_cells > len(top):
            return name
    return None


def _sole(candidates: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    found = [columns for columns in candidates if columns]
    return found[0] if len(found) == 1 else ()


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold() or name
