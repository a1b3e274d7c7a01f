"""`jaxbert inspect`: rows as the model will see them."""

from typing import Any

import jax
import numpy as np

from jaxbert import console
from jaxbert.data.layouts.base import UNLABELLED
from jaxbert.data.store import Store
from jaxbert.errors import UserError
from jaxbert.folders import PathLike
from jaxbert.text.tokenizer import Tokenizer
from jaxbert.workflows.config_files import Overrides
from jaxbert.workflows.pretraining import assemble, config_for


def inspect(
    config: PathLike, data: PathLike, overrides: Overrides = (), *, rows: int = 4, step: int = 1
) -> list[list[dict[str, Any]]]:
    """The examples in the first `rows` rows of a training step, counted from 1 as in the logs."""
    store = Store(data)
    settings = config_for(store, config, overrides)
    if rows < 1 or not 1 <= step <= settings.train.steps:
        raise UserError(f"--rows must be 1 or more, and --step from 1 to train.steps={settings.train.steps}.")
    parts = assemble(settings, store)
    for phase in parts.feed.phases.values():
        console.say(phase.describe())
    batch = parts.feed.batch(step - 1, np.arange(min(rows, settings.train.batch_size)))
    inputs, _ = jax.device_get(jax.jit(parts.objective.corrupt)(batch))
    return [_examples(inputs, row, store.tokenizer) for row in range(len(batch.input_ids))]


def _examples(inputs: Any, index: int, tokenizer: Tokenizer) -> list[dict[str, Any]]:
    row, masked = jax.tree.map(lambda array: array[index], (inputs.rows, inputs.masked))
    targets = set(masked.columns[masked.is_target].tolist())
    return [
        {
            "pair_label": None if label == UNLABELLED else label,
            "tokens": [
                {
                    "token": tokenizer.spell(int(masked.input_ids[column])),
                    "id": int(masked.input_ids[column]),
                    "target": tokenizer.spell(int(row.input_ids[column])) if column in targets else None,
                    "segment": int(row.segment_ids[column]),
                    "starts_word": bool(row.word_starts[column]),
                }
                for column in np.flatnonzero(row.example_numbers == number).tolist()
            ],
        }
        for number, label in enumerate(row.pair_labels[: row.example_numbers.max()].tolist(), 1)
    ]
