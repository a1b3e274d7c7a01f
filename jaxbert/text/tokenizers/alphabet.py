"""Chooses which characters get a place in a vocabulary."""

from collections import Counter
from collections.abc import Callable

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.text.characters import HAN

_ROOM_FOR_ANY = 0.5  # past this share of the vocabulary, a rare character must be Han to get in
_ROOM_FOR_HAN = 0.95
_COMMON_COVERAGE = 0.9995
_MOST_LOST = 0.02
_WORTH_A_NOTE = 0.25  # the share of the vocabulary that rare characters take


def choose_alphabet(counts: Counter[str], vocab_size: int, entries: Callable[[str], int]) -> list[str]:
    """Returns every character if they all fit, and otherwise the most frequent ones.

    `entries` gives the number of the vocabulary's entries that a character takes.
    """
    total = counts.total()
    kept: list[str] = []
    used = covered = for_rare = 0
    for character in sorted(counts, key=lambda character: (-counts[character], character)):
        is_needed = HAN.match(character) or covered < _COMMON_COVERAGE * total
        if used + entries(character) <= vocab_size * (_ROOM_FOR_HAN if is_needed else _ROOM_FOR_ANY):
            kept.append(character)
            used += entries(character)
            covered += counts[character]
            for_rare += 0 if is_needed else entries(character)
    if for_rare > _WORTH_A_NOTE * vocab_size:
        console.say(
            f"Rare characters take {for_rare:,} of the vocabulary's {vocab_size:,} entries, so more words are split. "
            "A larger --vocab-size gives a better model."
        )
    if lost := counts.keys() - kept:
        han = sum(bool(HAN.match(character)) for character in lost)
        enough = sum(map(entries, counts)) / (_ROOM_FOR_HAN if han else _ROOM_FOR_ANY)
        message = (
            f"A vocabulary of this size has no room for {len(lost):,} of the corpus's {len(counts):,} "
            f"characters ({han:,} of them Han), which make up {1 - covered / total:.3%} of its text. "
            f"--vocab-size {(int(enough) + 10) // 100 * 100 + 100} keeps "
            f"{'every Han character' if han else 'them all'}, and --tokenizer bpe never loses any."
        )
        if covered < (1 - _MOST_LOST) * total:
            raise UserError(message)
        console.warn(message)
    return sorted(kept)
