"""Raw text as words, marks and single Chinese characters."""

import tokenizers

# Python's own \w lacks the marks that Hindi, Thai and decomposed accents need.
_WORDS = tokenizers.pre_tokenizers.Split(tokenizers.Regex(r"\p{Han}|[\w&&[^\p{Han}]]+|\S"), "removed", invert=True)


def word_spans(text: str) -> list[tuple[int, int]]:
    return [span for _, span in _WORDS.pre_tokenize_str(text)]


def words_of(text: str) -> tuple[str, ...]:
    return tuple(text[start:end] for start, end in word_spans(text))
