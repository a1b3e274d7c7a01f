"""A stretch of tokenized text."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tokens:
    ids: np.ndarray
    word_starts: np.ndarray  # a flag for each token
    sentence_starts: np.ndarray  # offsets into `ids`
    document_starts: np.ndarray  # offsets into `ids`; the first may continue the stretch before
    document_numbers: np.ndarray
    straddling: int = 0  # tokens that reach across the edge of a Chinese word, joining two words
    characters: int = 0
