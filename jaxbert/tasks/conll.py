"""CoNLL columns: a word and its tags on each line, and a blank line after each sentence."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.tasks.examples import Example, Examples, FileOptions
from jaxbert.text.lines import whole_text

_NOT_A_WORD = re.compile(r"-DOCSTART-|# [\w. ]+ = ")
_TAG = re.compile(r"O|[BI]-.+", re.IGNORECASE)


class Entity(NamedTuple):
    type: str
    start: int
    end: int


def entities(tags: Sequence[str]) -> list[Entity]:
    """As conlleval finds them: an I- that continues nothing begins an entity, so IOB1 and BIO both work."""
    found: list[Entity] = []
    for word, tag in enumerate(tags):
        prefix, _, kind = tag.partition("-")
        if prefix == "I" and found and (found[-1].type, found[-1].end) == (kind, word):
            found[-1] = found[-1]._replace(end=word + 1)
        elif prefix != "O":
            found.append(Entity(kind, word, word + 1))
    return found


def read_conll(path: Path, options: FileOptions, labelled: bool) -> Examples:
    """The word is in the first column and the tag in the last, unless fields give their numbers. Tags become BIO."""
    word_column = _column(options.text_fields[0], "--text-field") if options.text_fields else 0
    tag_column = _column(options.label_field, "--label-field") if options.label_field else -1
    lines = list(_lines(path, options.encoding))
    width = next((len(cells) for _, cells in lines if cells), 0)
    rows = []
    for is_sentence, group in itertools.groupby(lines, key=lambda line: bool(line[1])):
        sentence = list(group) if is_sentence else []
        for number, cells in sentence:
            if len(cells) != width or width <= max(word_column, tag_column, labelled):
                raise UserError(
                    f"{path}, line {number}: {len(cells)} columns, and the first line has {width}. Each line needs "
                    f"the same, with a word{' and its tag' * labelled}; a blank line ends a sentence."
                )
            if labelled and not _TAG.fullmatch(cells[tag_column]):
                raise UserError(
                    f"{path}, line {number}: {cells[tag_column]!r} is not O, B-TYPE or I-TYPE. Mend it, or give the "
                    "number of the tags' column with --label-field."
                )
        if sentence:
            tags = _as_bio([cells[tag_column] for _, cells in sentence]) if labelled else None
            rows.append(Example(tuple(cells[word_column] for _, cells in sentence), tags, sentence[0][0]))
    examples = Examples(str(path), rows)
    console.say(f"{path}: {len(rows):,} sentences of {sum(len(row.texts) for row in rows):,} words.")
    return examples


def _lines(path: Path, encoding: str) -> Iterator[tuple[int, list[str]]]:
    """Comments and the marks between documents count as blank."""
    for number, line in enumerate(whole_text(path, encoding).split("\n"), 1):
        line = "" if _NOT_A_WORD.match(line) else line.rstrip(" \t")
        cells = [cell.strip(" ") for cell in line.split("\t")] if "\t" in line else re.findall("[^ ]+", line)
        yield number, cells if line.strip() else []


def _as_bio(tags: list[str]) -> tuple[str, ...]:
    bio = ["O"] * len(tags)
    for kind, start, end in entities([tag[0].upper() + tag[1:] for tag in tags]):
        bio[start:end] = [f"B-{kind}", *[f"I-{kind}"] * (end - start - 1)]
    return tuple(bio)


def _column(field: str, flag: str) -> int:
    if not field.isdecimal() or int(field) < 1:
        raise UserError(f"CoNLL columns have no names, so {flag} takes a number from 1, not {field}.")
    return int(field) - 1
