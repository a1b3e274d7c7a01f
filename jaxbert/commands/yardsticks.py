"""The tasks that `evaluate` and `compare` score a model on without fine-tuning it."""

from typing import Any

import numpy as np

from jaxbert.commands.predict import require_alike
from jaxbert.config.recipes import Overrides, merged, read_overrides
from jaxbert.config.sections import parse_sections
from jaxbert.hardware.mesh import Mesh, MeshConfig
from jaxbert.layers.network import SpeedConfig
from jaxbert.runs.weights import Weights
from jaxbert.scoring.minimal_pairs import MinimalPairs
from jaxbert.scoring.pairs import Positives, Similarity
from jaxbert.scoring.retrieval import Retrieval
from jaxbert.scoring.yardstick import Yardstick
from jaxbert.settings import Settings
from jaxbert.storage import PathLike
from jaxbert.tasks.embedding import Embedding
from jaxbert.tasks.examples import FileOptions, is_spelling_of
from jaxbert.tasks.report import warn_of_counts
from jaxbert.text.lost_characters import measure_loss
from jaxbert.training.train_config import BatchConfig

_KINDS: tuple[type[Yardstick], ...] = (MinimalPairs, Similarity, Retrieval, Positives)
_SECTIONS: dict[str, type[Settings]] = {"train": BatchConfig, "mesh": MeshConfig, "speed": SpeedConfig}


def read_yardstick(
    task: str | None, dev: PathLike, options: FileOptions, overrides: Overrides, model: Weights | None = None
) -> Yardstick | None:
    """Returns the examples of `dev`, or None if the task is one that needs a fine-tuned head.

    If `model` is an embedding model, that is the usual task, and a run of it reads pairs as it did in training.
    """
    is_embedder = model is not None and model.embedder is not None and not model.task
    task = task or (Positives.name if is_embedder else None)
    if not (kind := next((kind for kind in _KINDS if is_spelling_of(task, kind.name)), None)):
        return None
    if kind is Positives:
        own = model.run.config()["task"] if is_embedder and model and model.run else {}
        embedding = Embedding.parse("task", own | read_overrides(overrides).get("task", {}))
        yardstick: Yardstick = Positives.read(dev, options, embedding)
    else:
        yardstick = kind.read(dev, options)
    warn_of_counts(yardstick.examples.source, yardstick.examples.counts)
    return yardstick


def forward_settings(weights: Weights, overrides: Overrides) -> tuple[BatchConfig, Mesh, SpeedConfig]:
    """Returns the `train` and `speed` sections, and the mesh, for running a model's encoder over texts."""
    defaults = {"train": {"seq_len": max(8, weights.embedder.seq_len if weights.embedder else weights.trained_length)}}
    batch, mesh, speed = parse_sections(_SECTIONS, merged(defaults, read_overrides(overrides))).values()
    weights.warn_of_untrained_positions(batch.seq_len)
    return batch, Mesh(mesh), speed


def outcomes_of(weights: Weights, yardstick: Yardstick, overrides: Overrides) -> np.ndarray:
    """Returns the model's outcome for each of the yardstick's examples."""
    require_alike(weights, yardstick.examples, overrides)
    changes = read_overrides(overrides)
    if isinstance(yardstick, Positives) and changes.get("task", {}).keys() == {"positive_label"}:
        changes = {name: section for name, section in changes.items() if name != "task"}  # reading has used it
    return yardstick.outcomes(weights, *forward_settings(weights, changes))


def evaluate_on(weights: Weights, yardstick: Yardstick, overrides: Overrides) -> dict[str, Any]:
    """Returns what `evaluate` does for such a task."""
    examples = yardstick.examples
    lost_text = measure_loss(weights.tokenizer, (text for row in examples.rows for text in row.texts), examples.source)
    scores = yardstick.score(outcomes_of(weights, yardstick, overrides), np.arange(len(examples.rows)))
    about = {"task": yardstick.name, "examples": len(examples.rows)}
    return lost_text | about | scores | examples.counts | {"step": weights.step}
