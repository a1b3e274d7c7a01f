"""Says what was cut, mended, lost or left out of a task's files, and what they have in common."""

import itertools
from collections.abc import Mapping
from typing import Any

from jaxbert import console
from jaxbert.tasks.base import Task
from jaxbert.tasks.examples import Example, Examples
from jaxbert.text.lost_characters import measure_loss
from jaxbert.text.tokenizers.tokenizer import Tokenizer

_MEANINGS = {
    "skipped_rows": "Rows that are empty or repeat the header, and are passed over",
    "bad_rows": "Rows that cannot be read, and are left out",
    "unlabelled_rows": "Rows that have no label, and are left out",
    "other_pairs": "Pairs that have another label, and are left out",
    "queries_without_answers": "Queries that have no relevant document, and are left out",
    "empty_texts": "Rows with an empty text",
    "truncated": "Rows that are cut to train.seq_len={seq_len}",
    "split_sentences": "Sentences that are longer than train.seq_len={seq_len}, and go on in further rows",
    "words_without_tokens": "Words that give no token, and cannot be tagged",
    "unseen_tags": "Words with a tag that the model was not trained on, which count as wrong",
    "overlapping_entities": "Entities that overlap an earlier or a longer one, and are left out",
    "wrong_offsets": "Answers that are not at their answer_start, and are taken where their text comes nearest",
    "answers_not_in_passage": "Questions that have no answer whose text is in the passage, and cannot be trained on",
    "truncated_questions": "Questions that are cut to task.max_question, or to half of a row",
    "answers_in_no_window": "Answers that lie whole in no window, and cannot be trained on (see task.overlap)",
    "answers_inside_a_token": "Answers that begin or end inside a token, and cannot be matched exactly",
    "answers_too_long": "Answers that are longer than task.max_answer, and cannot be matched exactly",
}
_LEAK_WARNING_SHARE = 0.005


def warn_of_counts(source: str, counts: Mapping[str, int], seq_len: int | None = None) -> None:
    """Warns of each of a file's counts that is not zero."""
    for name, count in counts.items():
        if count:
            meaning = _MEANINGS.get(name, name.replace("_", " "))  # a plugin's task may count other things
            console.warn(f"{source}: {meaning.format(seq_len=seq_len)}: {count:,}.")


def report_lost_text(task: Task, tokenizer: Tokenizer, *files: Examples) -> dict[str, Any]:
    """Returns `lost_share` and `tokens_per_word` of the files together, and warns if much is lost."""
    texts = itertools.chain.from_iterable(map(task.texts, files))
    return measure_loss(tokenizer, texts, " and ".join(examples.source for examples in files))


def report_leaks(train: Examples, dev: Examples) -> int:
    """Returns how many dev examples have the text of a training example, whatever its case and spacing."""

    def key(example: Example) -> tuple[str, ...]:
        return tuple("".join(text.casefold().split()) for text in example.texts)

    seen = set(map(key, train.rows))
    if leaked := sum(key(example) in seen for example in dev.rows):
        share = leaked / len(dev.rows)
        message = (
            f"{leaked:,} of the {len(dev.rows):,} examples of {dev.source} ({share:.1%}) are in {train.source} too."
        )
        if share > _LEAK_WARNING_SHARE:
            console.warn(f"{message} The dev scores are likely to be too high.")
        else:
            console.say(message)
    return leaked
