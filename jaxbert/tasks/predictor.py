"""Runs a fine-tuned model over examples: each once and in order, at any batch size and on any mesh."""

import numpy as np

from jaxbert.errors import UserError
from jaxbert.hardware.mesh import Mesh
from jaxbert.layers.network import NetworkConfig, Params, SpeedConfig
from jaxbert.tasks.base import Prediction, Task
from jaxbert.tasks.batches import Batches, bucket_lengths
from jaxbert.tasks.examples import Examples
from jaxbert.tasks.features import Template
from jaxbert.tasks.objective import Encoded, FineTuning, logits_by_row
from jaxbert.tasks.report import warn_of_counts
from jaxbert.training.evaluation import Evaluator

_MOST_BUCKETS = 4


def encoded(task: Task, examples: Examples, template: Template, for_training: bool = False) -> Encoded:
    """Returns the examples with their rows of tokens, and warns of whatever was cut or left out."""
    data = Encoded(examples, task.encode(examples, template, for_training))
    warn_of_counts(data.examples.source, data.counts, template.seq_len)
    return data


def in_order(data: Encoded, template: Template, network: NetworkConfig, batch_size: int) -> Batches:
    """Returns batches that hold each row once, for a forward pass."""
    forward_flops = network.flops_per_token(template.seq_len, 0) / 3
    lengths = bucket_lengths(data.features.lengths, template.seq_len, _MOST_BUCKETS, forward_flops)
    return Batches(data.features, lengths, min(batch_size, 2 ** (len(lengths) - 1).bit_length()), template.pad_id)


class Predictor:
    """Holds a fine-tuned model on a mesh, ready to be called on examples."""

    def __init__(
        self,
        task: Task,
        network: NetworkConfig,
        params: Params,
        template: Template,
        speed: SpeedConfig,
        mesh: Mesh,
        batch_size: int,
    ) -> None:
        self._objective = FineTuning(task, network, speed)
        self._template = template
        self._batch_size = batch_size
        self._evaluator = Evaluator(self._objective, mesh)
        self._params = mesh.put_params(self._objective.init, params)

    def __call__(self, examples: Examples) -> tuple[list[Prediction], dict[str, int]]:
        """Returns a prediction for each example, and the counts of what was cut or mended."""
        data = self.encoded(examples)
        return self._objective.task.decode(examples, data.features, self.logits(data)), data.counts

    def encoded(self, examples: Examples) -> Encoded:
        """Returns the examples with their rows of tokens."""
        return encoded(self._objective.task, examples, self._template)

    def logits(self, data: Encoded) -> list[np.ndarray]:
        """Returns the logits of each row. Logits for tokens may go on past the row's end, into its padding."""
        batches = in_order(data, self._template, self._objective.network, self._batch_size)
        logits = logits_by_row(self._evaluator(self._params, batches))
        if not all(np.isfinite(row).all() for row in logits):
            raise UserError("The model's outputs are not finite, so its weights are broken. Use an earlier checkpoint.")
        return logits
