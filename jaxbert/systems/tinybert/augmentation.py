"""Makes more text for the teacher to label, by replacing words with those that a language model finds likely."""

import functools
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from jaxbert import console
from jaxbert.data import random_numbers
from jaxbert.hardware.mesh import Mesh, put
from jaxbert.hub.release import Release
from jaxbert.layers.network import Params, SpeedConfig
from jaxbert.settings import Settings, Share
from jaxbert.tasks.batches import Batches, bucket_lengths
from jaxbert.tasks.examples import Example
from jaxbert.tasks.features import Features, TaskBatch, Template
from jaxbert.text.characters import HAN
from jaxbert.text.words import word_spans, words_of

_EXAMPLES_AT_ONCE = 2048
_ROWS_AT_ONCE = 64
_LONGEST_ROW = 128
_REPLACES, _PICK = range(2)  # independent draws


class AugmentConfig(Settings):
    """The `augment` section of TinyBERT's task stage."""

    copies: NonNegativeInt = 0
    """The largest number of variants to make of each example. The paper uses 20."""
    model: str | None = None
    """The MODEL that proposes words. `null` uses the teacher of the run that `--init` names."""
    probability: Share = 0.4
    """The chance that a word is replaced."""
    candidates: PositiveInt = 15
    """A replacement is drawn from this many of the likeliest words."""


class Slot(NamedTuple):
    """Holds a word's place in its text, in characters, and the words that may replace it."""

    start: int
    end: int
    candidates: list[str]


class Augmenter:
    """Makes variants of examples with a masked language model."""

    def __init__(self, config: AugmentConfig, model: Release, speed: SpeedConfig, mesh: Mesh) -> None:
        self._config = config
        self._model = model
        self._mesh = mesh
        self._template = Template(model.tokenizer, min(_LONGEST_ROW, model.trained_length))
        self._spellings = [model.tokenizer.spell(id_) for id_ in range(model.tokenizer.size)]
        self._params = put(model.params, mesh.replicated)
        allowed = self._whole_words()

        def likeliest(params: Params, rows: TaskBatch) -> tuple[jax.Array, jax.Array]:
            """A row's target is its mask's column, and whether a Chinese character stood there. -1 is no word."""
            columns, is_han = jnp.maximum(rows.targets, 0).T
            tokens = rows.input_ids, rows.is_real, model.network.known_segments(rows.segment_ids)
            with mesh.tracing():
                logits = model.network.masked_logits(params, tokens, columns[:, None], speed)
            assert logits is not None
            scores = jnp.where(jnp.asarray(allowed)[is_han], logits[:, 0, : allowed.shape[1]], -jnp.inf)
            best, ids = jax.lax.top_k(scores, min(config.candidates, allowed.shape[1]))
            return rows.numbers, jnp.where(best > -jnp.inf, ids, -1)

        self._likeliest = jax.jit(likeliest, out_shardings=mesh.replicated)

    def variants(self, examples: Sequence[Example], seed: int) -> Iterator[tuple[int, tuple[str, ...]]]:
        """Yields new texts, each with the number of its example. A pair varies one side at a time."""
        with console.progress_bar() as bar:
            for first in bar.track(range(0, len(examples), _EXAMPLES_AT_ONCE), description="Augmenting"):
                chunk = examples[first : first + _EXAMPLES_AT_ONCE]
                slots = iter(self._slots([text for example in chunk for text in example.texts]))
                for number, example in enumerate(chunk, first):
                    by_side, found = [next(slots) for _ in example.texts], {example.texts: None}
                    for copy in range(self._config.copies):
                        side, texts = copy % len(by_side), list(example.texts)
                        texts[side] = self._varied(
                            texts[side], by_side[side], random_numbers.hashed(seed, number, copy)
                        )
                        found[tuple(texts)] = None
                    yield from ((number, texts) for texts in list(found)[1:])

    def _varied(self, text: str, slots: list[Slot], key: np.ndarray) -> str:
        is_replaced, picks = (random_numbers.uniform(key, draw, np.arange(len(slots))) for draw in (_REPLACES, _PICK))
        for slot, draw, pick in reversed(list(zip(slots, is_replaced, picks, strict=True))):
            if draw < self._config.probability and slot.candidates:
                text = text[: slot.start] + slot.candidates[int(pick * len(slot.candidates))] + text[slot.end :]
        return text

    def _slots(self, texts: list[str]) -> list[list[Slot]]:
        """Finds each word's candidates. The word is masked in a row of its own, beside the intact text."""
        features, room = Features([], [], [], {}), self._template.room(2) // 2
        for number, (text, encoding) in enumerate(zip(texts, self._template.tokenize(texts), strict=True)):
            ids, offsets = encoding.ids, np.array(encoding.offsets).reshape(-1, 2)
            for start, end in word_spans(text):
                tokens = np.flatnonzero((offsets[:, 1] > start) & (offsets[:, 0] < end))
                if len(tokens) and _is_word(text[start:end]):
                    first = max(0, tokens[0] - room // 2)
                    masked = [*ids[first : tokens[0]], self._model.tokenizer.mask_id, *ids[tokens[-1] + 1 :]]
                    row = self._template.fill(masked[:room], ids[first : first + room])
                    target = np.array([row.starts[0] + tokens[0] - first, bool(HAN.match(text, start))])
                    features.add(row, number, target, (start, end))
        slots: list[list[Slot]] = [[] for _ in texts]
        for number, (start, end), best in zip(
            features.examples, features.places, self._candidates(features), strict=True
        ):
            slots[number].append(Slot(start, end, [self._spellings[id_] for id_ in best if id_ >= 0]))
        return slots

    def _candidates(self, features: Features) -> list[np.ndarray]:
        if not features.rows:
            return []
        flops = self._model.network.flops_per_token(_LONGEST_ROW, 0) / 3
        lengths = bucket_lengths(features.lengths, self._template.seq_len, 4, flops)
        size = self._mesh.whole_rows(_ROWS_AT_ONCE)
        batches = Batches(features, lengths, size, self._template.pad_id)
        found: dict[int, np.ndarray] = {}
        for number in range(batches.batches):
            rows = self._mesh.put_rows(functools.partial(batches.batch, number), size)
            found |= dict(zip(*jax.device_get(self._likeliest(self._params, rows)), strict=True))
        return [found[number] for number in range(len(features.rows))]

    def _whole_words(self) -> np.ndarray:
        """Returns which tokens are a whole word, as [not Chinese or Chinese, vocabulary]."""
        allowed = np.zeros((2, len(self._spellings)), bool)
        texts = [word if HAN.match(word) else f" {word}" for word in self._spellings]
        for id_, (word, encoding) in enumerate(zip(self._spellings, self._template.tokenize(texts), strict=True)):
            is_han = bool(HAN.match(word))
            is_whole = encoding.ids[-1:] == [id_] and (is_han or len(encoding) == 1)
            allowed[int(is_han), id_] = is_whole and _is_word(word) and (is_han or len(words_of(word)) == 1)
        allowed[:, list(self._model.tokenizer.control_ids)] = False
        return allowed


def _is_word(text: str) -> bool:
    return bool(text) and all(unicodedata.category(character)[0] in "LM" for character in text)
