"""Reads several labels for each row of a table: from a list, from a separated cell, or from a column for each label."""

import ast
import contextlib
import dataclasses
import re
import statistics
from collections.abc import Sequence
from typing import Any

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.tasks.examples import BadRows, Example, Examples, FileOptions, as_text
from jaxbert.tasks.readers.columns import Header
from jaxbert.tasks.readers.labels import as_label

_NAMES = ["labels", "label", "tags", "categories", "classes", "topics", "genres", "emotions"]
_SEPARATORS = "[,;|，、；]"
_BITS = {"0", "1", "0.", "1.", "false", "true"}
_YES, _NO = ("1", "1.", "1.0", "true", "yes", "y", "x"), ("0", "0.", "0.0", "false", "no", "n", "")


def with_label_sets(examples: Examples, options: FileOptions, usual: Sequence[str], separator: str | None) -> Examples:
    """Returns the examples of a table, with a tuple of labels as each one's answer.

    The columns are those that the user named, or else the `usual` ones of a model, or else the obvious ones.
    """
    table, bad_rows = examples.table, BadRows(options)
    assert table
    columns = _label_columns(examples, options.label_fields, usual)
    names, cells_of = tuple(table.columns[at] for at in columns), dict(table.records)

    def labelled(row: Example) -> Example:
        place, cells = f"{examples.source}, {examples.unit} {row.number}: ", cells_of[row.number]
        if len(columns) == 1:
            return row._replace(answer=_listed(cells[columns[0]], place + names[0], separator))
        marked = (name for name, at in zip(names, columns, strict=True) if _is_marked(cells[at], place + name))
        return row._replace(answer=tuple(marked))

    def by_position(row: Example) -> Example:
        place = f"{examples.source}, {examples.unit} {row.number}: {names[0]}"
        if len(row.answer) != width:
            raise UserError(f"{place} has {len(row.answer)} entries, where others mark {width} labels. Mend it.")
        return row._replace(answer=tuple(str(at) for at, mark in enumerate(row.answer) if _is_marked(mark, place)))

    rows = [found for row in examples.rows for found in bad_rows.passed(labelled, row)]
    console.say(f"{examples.source}: the labels are in {', '.join(names[:50])}.")
    class_names: Sequence[str] = table.class_names.get(names[0], ()) if len(names) == 1 else ()
    if len(names) == 1 and (width := _multi_hot_width([row.answer for row in rows])):
        console.say(f"Each list there marks {width} labels by their positions, which are numbered from 0.")
        rows = [found for row in rows for found in bad_rows.passed(by_position, row)]
        class_names = tuple(map(str, range(width)))
    rows = [row._replace(answer=tuple(dict.fromkeys(row.answer))) for row in rows]
    counts = examples.counts | {"bad_rows": examples.counts["bad_rows"] + bad_rows.count}
    return dataclasses.replace(examples, rows=rows, counts=counts, label_columns=names, class_names=class_names)


def _multi_hot_width(lists: Sequence[tuple[str, ...]]) -> int:
    """Returns the length of lists such as [0, 1, 0, 1], which mark labels and do not name them, or 0 for others."""
    of_marks = [len(parts) for parts in lists if parts[1:] and {part.lower() for part in parts} <= _BITS]
    is_multi_hot = 2 * len(of_marks) > len(lists) and any(parts != ("0", "1") for parts in lists)
    return statistics.mode(of_marks) if is_multi_hot else 0


def _label_columns(examples: Examples, named: Sequence[str], usual: Sequence[str]) -> tuple[int, ...]:
    table = examples.table
    assert table
    header = Header(table.columns)
    try:
        if found := header.require(*named) or header.find(*usual) or header.first_of(_NAMES):
            return found
        taken = {*header.find(*examples.text_fields), *header.ids().values()}
        spelled = {
            at: {"" if cells[at] is None else str(cells[at]).strip().lower() for _, cells in table.records}
            for at, name in enumerate(table.columns)
            if at not in taken and name
        }
        marks = tuple(at for at, cells in spelled.items() if cells <= {*_YES, *_NO} and cells != {""})
        # One stray cell must not make a label vanish, so a column that is nearly all marks is not passed over.
        mixed = [at for at, cells in spelled.items() if at not in marks and cells & {"0", "1"}]
        if len(marks) > 1 and not mixed:
            return marks
        cause = "".join(
            f", since {table.columns[at]} has {min(spelled[at] - {*_YES, *_NO})[:30]!r} beside 0 or 1"
            for at in mixed[:1]
        )
        raise LookupError(
            f"no labels are obvious{cause}. Give --label-field for their column, or once for each label's own."
        )
    except LookupError as missing:
        listed = ", ".join(repr(name[:30]) for name in table.columns[:40])
        raise UserError(f"{examples.source}: {missing.args[0]} Its columns are {listed}.") from None


def _listed(cell: Any, place: str, separator: str | None) -> tuple[str, ...]:
    """Returns the labels in one cell. A list that was saved as text, as a data frame does, is a list again."""
    if not isinstance(cell, list):
        cell = as_text(cell, place).strip()
        if cell[:1] + cell[-1:] in ("[]", "{}", "()"):
            cell = _parts_of_written_list(cell[1:-1])
        else:
            cell = cell.split(separator) if separator else re.split(_SEPARATORS, cell)
    return tuple(as_label(part, place) for part in cell if part is None or str(part).strip())


def _parts_of_written_list(inside: str) -> list[Any]:
    """Reads what is between the brackets, as Python, JSON or NumPy has written it."""
    if quoted := re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", inside):
        with contextlib.suppress(ValueError, SyntaxError):
            return [ast.literal_eval(part) for part in quoted]
    return (
        inside.split()
        if re.fullmatch(r"[\d\s.]+", inside.replace("True", "1").replace("False", "0"))
        else re.split(_SEPARATORS, inside)
    )


def _is_marked(cell: Any, place: str) -> bool:
    if (mark := "" if cell is None else str(cell).strip().lower()) not in (*_YES, *_NO):
        raise UserError(f"{place} is {mark[:30]!r}, and a label's own column holds 1 or 0. Mend it.")
    return mark in _YES
