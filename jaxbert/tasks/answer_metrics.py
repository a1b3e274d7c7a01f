"""How near an answer is to the right ones: as SQuAD scores English, and as CMRC scores Chinese."""

import collections
import difflib
import re
import string
from collections.abc import Callable, Sequence

from jaxbert.text.characters import HAN

Comparison = Callable[[str, str], tuple[bool, float]]  # exact match and F1

_ASCII_MARKS = str.maketrans("", "", string.punctuation)
_CMRC_MARKS = str.maketrans("", "", "-:_*^/\\~`+=，。：？！“”；’《》·、「」（）－～『』")
# Each Han character, and between them words as the Penn Treebank has them.
_CMRC_WORD = re.compile(
    r"[\u4e00-\u9fa5]|(?:[^\s\u4e00-\u9fa5;@#$%&?!()\[\]{}<>\"‘—.,]|,(?=\d)|\.(?=[^\s\u4e00-\u9fa5]))+|\S"
)


def as_squad(found: str, right: str) -> tuple[bool, float]:
    """Words in any order, without case, punctuation or articles."""
    ours, theirs = (
        re.sub(r"\b(?:an?|the)\b", " ", text.lower().translate(_ASCII_MARKS)).split() for text in (found, right)
    )
    common = (collections.Counter(ours) & collections.Counter(theirs)).total()
    return ours == theirs, _f1(common, ours, theirs)


def as_cmrc(found: str, right: str) -> tuple[bool, float]:
    """The longest run of characters and Latin words that the two share."""
    texts = [text.lower().translate(_CMRC_MARKS) for text in (found, right)]
    ours, theirs = map(_CMRC_WORD.findall, texts)
    common = difflib.SequenceMatcher(None, ours, theirs, autojunk=False).find_longest_match().size
    return "".join(ours) == "".join(theirs), _f1(common, ours, theirs)


def best_match(compare: Comparison, found: str, answers: Sequence[str]) -> tuple[float, float]:
    """An answer of nothing but punctuation does not count, and with none left the right answer is ""."""
    matches, f1s = zip(
        *(compare(found, right) for right in [a for a in answers if not compare("", a)[0]] or [""]), strict=True
    )
    return float(max(matches)), max(f1s)


def is_chinese(passages: Sequence[str]) -> bool:
    sample = "".join(passage[:500] for passage in passages[:: 1 + len(passages) // 200])
    return len(HAN.findall(sample)) > len(sample) / 4


def _f1(common: int, ours: list[str], theirs: list[str]) -> float:
    return 2 * common / (len(ours) + len(theirs)) if ours or theirs else 1.0
