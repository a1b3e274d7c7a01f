"""Decides what the labels of a file mean: which are classes, which are one class spelled twice, and which are none."""

import collections
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.tasks.examples import Examples, as_text

# What data sets write where a row has no label. "None" is not among them, since it is so often a class.
_NO_LABEL = ("-", "--", "–", "—", "?", "-1", "-100", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n")
_RARE = 1 / 3  # a label is rare if it has fewer rows than this share of the other labels' mean


def as_label(value: Any, place: str) -> str:
    """Returns a cell as a label. 1.0 becomes 1, since spreadsheets and data frames write whole numbers so."""
    if isinstance(value, list):
        raise UserError(
            f"{place} is a list, and this task has one label for a row. For several labels, use --task multilabel."
        )
    label = unicodedata.normalize("NFC", as_text(value, place).strip())
    if not label:
        raise UserError(f"{place} is empty. Give the row a label, or remove it.")
    return re.sub(r"^(-?\d+)\.0+$", r"\1", label)


def visible(label: str) -> str:
    """Returns a label without its invisible characters, and with one plain space between its words."""
    return " ".join("".join(mark for mark in label if unicodedata.category(mark) != "Cf").split())


def distinct(examples: Examples, found: Iterable[tuple[int, str]]) -> tuple[str, ...]:
    """Returns the labels in order, with numbers by their value. `found` has each label after its row's number."""
    spellings: dict[str, list[str]] = {}
    for label, number in _first_rows(found).items():
        others = spellings.setdefault(visible(label).casefold(), [])
        if others and visible(others[0]) != visible(label):
            raise examples.error(
                number, f"{label!r} differs from {others[0]!r} only in case. Spell each label one way."
            )
        others.append(label)
    chosen = {}
    for name, alike in spellings.items():
        chosen[name] = min(alike, key=lambda label: (label != visible(label), len(label)))
        if alike[1:]:
            listed = " and ".join(map(ascii, alike))
            console.warn(f"{examples.source}: {listed} differ only by invisible characters, and count as one label.")
    are_numbers = all(re.fullmatch(r"-?\d{1,18}", name) for name in chosen)
    return tuple(chosen[name] for name in sorted(chosen, key=lambda name: int(name) if are_numbers else name))


def numbered(
    examples: Examples, found: Iterable[tuple[int, str]], labels: Sequence[str], spellings: Sequence[str] = ()
) -> list[int]:
    """Returns the output that each label stands for. `spellings` are second names for the outputs."""
    known = {label: id_ for names in (spellings, labels) for id_, label in enumerate(names)}
    folded = {visible(label).casefold(): id_ for label, id_ in known.items()}
    if examples.class_names and all(name.casefold() in folded for name in examples.class_names):
        known = {str(number): folded[name.casefold()] for number, name in enumerate(examples.class_names)}
    ids = []
    for number, label in found:
        if label not in known:
            if (plain := visible(label).casefold()) not in folded:
                raise examples.error(
                    number,
                    f"the label {label!r} is not one that the model is trained on ({', '.join(labels[:20])}). Mend the "
                    "row, or give the file's name for each of the model's outputs: task.labels=[first,second,...]",
                )
            known[label] = folded[plain]
        ids.append(known[label])
    return ids


def no_label_marks(examples: Examples, classes: Collection[str]) -> set[str]:
    """Returns the labels of a file that only say that a row has none. `classes` are the model's, if it has any yet.

    Raises:
        UserError: If a label could as well be a class.
    """
    counts = collections.Counter(row.answer for row in examples.rows)
    known = {label.casefold() for label in classes}
    marks = {label for label in counts if label.casefold() in _NO_LABEL and label.casefold() not in known}
    others = {label: count for label, count in counts.items() if label not in marks}
    if examples.class_names or not others:
        return marks
    # A small dev file may lack some of the classes, so the model's own are the better guide.
    marks = {mark for mark in marks if not _belongs_with(mark, {*others, *(classes if len(others) > 1 else ())})}
    for mark in sorted(marks):
        is_rare = counts[mark] < _RARE * sum(others.values()) / len(others)
        is_on_a_scale = mark == "-1" and others.keys() == {"0", "1"}
        if is_on_a_scale and not is_rare:
            marks.remove(mark)
        elif not classes and (is_on_a_scale or not (is_rare or mark.startswith("-"))):
            raise UserError(
                f"{counts[mark]:,} rows of {examples.source} have the label {mark!r}, which may be a class or may mean "
                f"that a row has none. Leave them out with task.no_label={mark!r}, or train on them with "
                "task.no_label=[]."
            )
    return marks


def refuse_joined_labels(examples: Examples) -> None:
    """Raises a UserError if a label such as "anger,fear" is made of other labels. "Arts, Culture" is not."""
    first_rows = _first_rows((row.number, row.answer) for row in examples.rows)
    parts_of = {label: {part.strip(" '\"[]{}()") for part in re.split("[,;|，、；]", label)} for label in first_rows}
    uses = collections.Counter(part for parts in parts_of.values() for part in parts)
    for label, parts in parts_of.items():
        words = set(re.split(r"[\s+]+", label))
        if (len(parts) > 1 and all(uses[part] > 1 for part in parts)) or (
            len(words) > 1 and words <= first_rows.keys()
        ):
            raise examples.error(
                first_rows[label],
                f"{label!r} looks like several labels, and this task has one for a row. Use --task multilabel "
                "or, if this is a class of its own, list all the classes: task.labels=[first,'second, too',...]",
            )


def _belongs_with(mark: str, others: set[str]) -> bool:
    """Returns whether the other labels show that `mark` is a class like them."""
    if mark in ("-1", "-100"):
        numbers = sorted(int(name) for name in others if re.fullmatch(r"-?\d{1,18}", name))
        number_the_classes = numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
        return len(others) == 1 or not number_the_classes
    if mark == "NA":  # North America, or Namibia
        return all(re.fullmatch("[A-Z]{2}", name) or name in ("APAC", "EMEA", "LATAM") for name in others)
    return mark.startswith("-") and any(name.startswith("+") for name in others)


def _first_rows(found: Iterable[tuple[int, str]]) -> dict[str, int]:
    first: dict[str, int] = {}
    for number, label in found:
        first.setdefault(label, number)
    return first
