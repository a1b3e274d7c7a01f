"""Presents the embedding task to the trainer, as an objective whose rows are compared with each other."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbert.layers.network import EncoderInput, NetworkConfig, Params, SpeedConfig
from jaxbert.layers.task_heads import pooled, unit_vectors
from jaxbert.tasks.base import Task
from jaxbert.tasks.embedding import Embedding, TextGroups
from jaxbert.tasks.objective import Encoded, FineTuning
from jaxbert.training.objective import Contrastive, Result
from jaxbert.training.tally import Totals


class ContrastiveTuning(Contrastive, FineTuning):
    """Trains an encoder so that each anchor is nearer to its positive than to any other candidate in the batch."""

    task: Embedding

    def init(self, key: jax.Array) -> Params:
        return {"encoder": self.network.init_encoder(key)}

    def corrupt(self, rows: Any) -> tuple[Any, Totals]:
        tokens = rows.anchors[1].sum() + rows.candidates[1].sum()
        return rows, {"task_loss": self.task.counted(rows).sum(), "tokens": tokens}

    def represent(self, params: Params, inputs: TextGroups, dropout_key: jax.Array | None) -> jax.Array:
        """Returns a unit vector for each text, as [rows, texts, hidden] with the anchor first."""
        keys: Any = (None, None) if dropout_key is None else jax.random.split(dropout_key)
        candidates = tuple(jax.lax.collapse(array.swapaxes(1, 2), 0, 2) for array in inputs.candidates)

        def vectors_of(tokens: Any, key: jax.Array | None) -> jax.Array:
            text = EncoderInput.of(*tokens)._replace(one_example_per_row=True)
            return pooled(self.network, params["encoder"], text, self.head.speed, self.task.pooling, key)

        vectors = vectors_of(inputs.anchors, keys[0]), vectors_of(candidates, keys[1])
        rows, hidden = vectors[0].shape
        return unit_vectors(jnp.concatenate([found.reshape(rows, -1, hidden) for found in vectors], axis=1))

    def compare(self, vectors: jax.Array, inputs: TextGroups) -> Result:
        candidates = jax.lax.collapse(vectors[:, 1:], 0, 2)
        cosines = jnp.matmul(vectors[:, 0], candidates.T, precision=jax.lax.Precision.HIGHEST)
        total = self.task.losses(cosines, inputs).sum(where=self.task.counted(inputs))
        return Result({"task_loss": total}, outputs=(inputs.numbers, vectors))

    def flops_per_token(self, seq_len: int) -> float:
        return self.network.flops_per_token(seq_len, 0)


def objective_for(
    task: Task,
    network: NetworkConfig,
    speed: SpeedConfig,
    dev: Encoded | None = None,
    starting_bias: np.ndarray | None = None,
) -> FineTuning:
    """Returns the objective that trains a task."""
    if isinstance(task, Embedding):
        return ContrastiveTuning(task, network, speed, dev)
    return FineTuning(task, network, speed, dev, starting_bias)
