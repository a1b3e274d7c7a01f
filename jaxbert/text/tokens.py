"""A stretch of tokenized text."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Tokens:
    ids: np.ndarray
    word_starts: np.ndarray  # a flag for each token
    sentence_starts: np.ndarray  # offsets into `ids`
    document_starts: np.ndarray  # offsets into `ids`; the first may continue the stretch before
    document_numbers: np.ndarray
    # The offsets of tokens that reach across the edge of a Chinese word, joining two words.
    straddling: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    characters: int = 0
