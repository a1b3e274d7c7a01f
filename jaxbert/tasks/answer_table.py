"""Writes predictions as a table for a spreadsheet, beside the columns of the file that they are for."""

import csv
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxbert.errors import UserError
from jaxbert.storage import PathLike, local_path, write_whole
from jaxbert.tasks.base import Prediction, Task
from jaxbert.tasks.classification import Classification
from jaxbert.tasks.examples import Examples
from jaxbert.tasks.multilabel import Multilabel

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?")


def new_table(out: PathLike) -> Path:
    """Returns the path of the table to write, and refuses one that exists or is of another kind."""
    if (path := local_path(out)).suffix.lower() not in _DELIMITERS or path.exists():
        raise UserError(f"--out {path} must be a new file that ends in .csv or .tsv. Nothing is overwritten.")
    return path


def write_table(
    path: Path, task: Task, examples: Examples, predictions: Sequence[Prediction], logits: Sequence[np.ndarray]
) -> None:
    """Writes a row for each example: its own cells, the prediction, and the probability of each class."""
    if examples.table:
        header, cells_of = list(examples.table.columns), dict(examples.table.records)
        rows = [list(cells_of[row.number]) for row in examples.rows]
    else:
        header = ["row", *examples.rows[0].ids, "text"]
        rows = [[row.number, *map(row.ids.get, header[1:-1]), " ".join(row.texts)] for row in examples.rows]
    # A classifier's scores are among the probabilities.
    answers = [name for name in predictions[0] if name not in ("score", "scores", "words")]
    added = {f"predicted_{name}": [prediction.get(name) for prediction in predictions] for name in answers}
    if isinstance(task, Classification | Multilabel):
        probabilities = task.probabilities(np.stack(list(logits)))
        added |= {
            f"probability_{label}": column.round(6).tolist()
            for label, column in zip(task.labels, probabilities.T, strict=True)
        }
    for name, column in added.items():
        while name in header:
            name += "_new"
        header.append(name)
        for row, cell in zip(rows, column, strict=True):
            row.append(cell)
    writer = csv.writer(text := io.StringIO(), delimiter=_DELIMITERS[path.suffix.lower()])
    writer.writerows(map(_as_cell, row) for row in (header, *rows))
    path.parent.mkdir(parents=True, exist_ok=True)
    # Without a byte-order mark, Excel assumes another encoding.
    write_whole(path, text.getvalue().encode("utf-8-sig", "backslashreplace"))


def _as_cell(value: Any) -> str:
    """Returns a value as text. One that a spreadsheet would run gets an apostrophe, which marks it as text there."""
    if value is None:
        return ""
    text = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
