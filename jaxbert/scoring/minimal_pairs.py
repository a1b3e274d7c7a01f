"""Minimal pairs, as in BLiMP: a model is right if it scores the good sentence higher than the bad one."""

from typing import Any, Self

import numpy as np

from jaxbert.errors import UserError
from jaxbert.hardware.mesh import Mesh
from jaxbert.hub.release import Release
from jaxbert.layers.network import Params, SpeedConfig
from jaxbert.scoring.forward import placed
from jaxbert.scoring.pseudo_likelihood import SentenceScorer
from jaxbert.scoring.yardstick import Yardstick
from jaxbert.storage import PathLike
from jaxbert.tasks.examples import Examples, FileOptions, as_filled_text, as_text
from jaxbert.tasks.readers.columns import Columns
from jaxbert.text.readers.sources import find_table
from jaxbert.text.readers.tfds import DEV
from jaxbert.training.train_config import BatchConfig

_PAIRS = [("sentence_good", "sentence_bad"), ("good_sentence", "bad_sentence"), ("good", "bad")]
_PARADIGMS = ["UID", "paradigm", "phenomenon"]


class MinimalPairs(Yardstick):
    """Holds pairs with the good sentence first. A pair's outcome is by how many nats that one scores higher."""

    name = "minimal-pairs"
    headline = ("accuracy",)

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples)
        self._paradigms = np.array([row.answer for row in examples.rows])

    @classmethod
    def read(cls, source: PathLike, options: FileOptions) -> Self:
        if len(options.text_fields) not in (0, 2):
            raise UserError("Give --text-field twice: for the good sentences' column, and then for the bad ones'.")
        columns = Columns(options, (), None, True, own_labels=_PARADIGMS, only_texts=_PAIRS, needs_label=False)
        path = find_table(source, DEV)
        return cls(columns.read(path, lambda cell, place: as_text(cell, place).strip(), text=as_filled_text))

    def outcomes(self, model: Release, batch: BatchConfig, mesh: Mesh, speed: SpeedConfig) -> np.ndarray:
        scorer = SentenceScorer(model.network, model.tokenizer, speed, mesh, batch.batch_size)
        return self.margins(scorer, placed(model.network, model.params, mesh))

    def margins(self, scorer: SentenceScorer, params: Params) -> np.ndarray:
        """Returns the outcomes for parameters that are on the scorer's mesh already."""
        good, bad = scorer(params, [text for row in self.examples.rows for text in row.texts]).reshape(-1, 2).T
        return good - bad

    def score(self, outcomes: np.ndarray, numbers: np.ndarray) -> dict[str, Any]:
        """Returns the `accuracy` overall and for each of the `paradigms`, and the number of `ties`, which are wrong."""
        margins, paradigms = outcomes[numbers], self._paradigms[numbers]
        names = filter(None, dict.fromkeys(paradigms.tolist()))
        return {
            "accuracy": float(np.mean(margins > 0)),
            "ties": int(np.sum(margins == 0)),
            "paradigms": {name: float(np.mean(margins[paradigms == name] > 0)) for name in names},
        }
