"""A quick fit on a labelled file: a linear layer on the hidden states of an encoder that is left as it is."""

import dataclasses
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jaxbert import console
from jaxbert.data import random_numbers
from jaxbert.errors import UserError
from jaxbert.hardware.mesh import Mesh
from jaxbert.layers.network import EncoderInput, NetworkConfig, Params, SpeedConfig, Tokens
from jaxbert.layers.task_heads import pooled
from jaxbert.scoring.forward import Forward
from jaxbert.tasks import TASKS, task_defaults
from jaxbert.tasks.classification import Classification
from jaxbert.tasks.examples import FileOptions
from jaxbert.tasks.features import NO_TARGET, Template
from jaxbert.tasks.objective import Encoded
from jaxbert.tasks.predictor import encoded
from jaxbert.tasks.regression import Regression
from jaxbert.tasks.tagging import Tagging

_MOST_EXAMPLES, _MOST_SENTENCES_TO_TAG, _FEWEST_EXAMPLES = 3000, 1000, 12
_ONE_SCORED_IN = 3
_PENALTY = 100.0  # on the squared weights, beside the summed loss of standardised features


class ProbeExamples:
    """Holds a fixed sample of a labelled file, of which two thirds are fitted and a third is scored."""

    def __init__(self, path: Path, task_name: str, template: Template) -> None:
        task = TASKS[task_name].parse("task", task_defaults(task_name))
        if not isinstance(task, Classification | Regression | Tagging):
            raise UserError(f"evaluation.probe_task must be classification, regression or tagging, not {task_name}.")
        examples = task.read(path, FileOptions(), labelled=True)
        self.task, self.pad_id = task.fitted(examples), template.pad_id
        # A text that is there twice could fall on both sides.
        rows = list({row.texts: row for row in examples.rows}.values())
        if len(rows) < _FEWEST_EXAMPLES:
            raise UserError(f"{path} has {len(rows)} different texts, and a probe needs {_FEWEST_EXAMPLES} or more.")
        order = np.argsort(random_numbers.hashed(0, np.arange(len(rows))))
        rows = [rows[at] for at in order[: _MOST_SENTENCES_TO_TAG if isinstance(task, Tagging) else _MOST_EXAMPLES]]
        scored = len(rows) // _ONE_SCORED_IN
        console.say(f"The probe fits {len(rows) - scored:,} examples of {path}, and scores {scored:,} others.")
        self.fitted = encoded(self.task, dataclasses.replace(examples, rows=rows[scored:]), template)
        self.scored = encoded(self.task, dataclasses.replace(examples, rows=rows[:scored], counts={}), template)


class LinearProbe:
    """Scores any parameters of one network by how well a linear layer on their last hidden states does the task."""

    def __init__(
        self, examples: ProbeExamples, network: NetworkConfig, speed: SpeedConfig, mesh: Mesh, batch_size: int
    ) -> None:
        self._examples = examples
        self._per_token = examples.fitted.features.per_token

        def states(params: Params, tokens: Tokens, _: jax.Array) -> jax.Array:
            text = EncoderInput.of(*tokens)
            if self._per_token:
                return network.states(params["encoder"], text, speed, None).astype(jnp.float32)
            return pooled(network, params["encoder"], text, speed, "mean")

        self._forward = Forward(states, network, examples.pad_id, mesh, batch_size)

    def __call__(self, params: Params) -> dict[str, float]:
        """Returns the task's chief metrics on the scored third."""
        task, fitted, scored = self._examples.task, self._examples.fitted, self._examples.scored
        inputs, targets = np.vstack(self._states(params, fitted)), np.hstack(fitted.features.targets)
        if self._per_token:
            inputs, targets = inputs[targets != NO_TARGET], targets[targets != NO_TARGET]
        kernel, bias = _fitted_layer(inputs, targets, len(task.labels))
        logits = [states @ kernel + bias for states in self._states(params, scored)]
        scores = task.score(scored.examples, task.decode(scored.examples, scored.features, logits))
        return {name: scores[name] for name in task.headline}

    def _states(self, params: Params, data: Encoded) -> list[np.ndarray]:
        rows, found = data.features.rows, {}
        for places, states in self._forward(params, rows):
            for place, state in zip(places, states, strict=True):
                found[place] = state[: len(rows[place].ids)] if self._per_token else state
        return [found[place] for place in range(len(rows))]


def _fitted_layer(inputs: np.ndarray, targets: np.ndarray, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the kernel and the bias of a ridge regression for one output, or else of a logistic regression."""
    from sklearn import linear_model

    mean, deviation = inputs.mean(axis=0), inputs.std(axis=0) + 1e-6
    inputs = (inputs - mean) / deviation
    kernel, bias = np.zeros((inputs.shape[1], outputs)), np.full(outputs, -1e9)  # an absent class is never chosen
    if outputs == 1:
        ridge = linear_model.Ridge(_PENALTY).fit(inputs, targets)
        kernel[:, 0], bias[0] = ridge.coef_, ridge.intercept_
    elif len(classes := np.unique(targets)) == 1:
        bias[classes] = 0
    else:
        with warnings.catch_warnings(action="ignore"):  # a fit that has nearly converged serves as well
            logistic = linear_model.LogisticRegression(C=1 / _PENALTY, max_iter=100).fit(inputs, targets)
        learned = classes[-len(logistic.coef_) :]  # of two classes, the first has a logit of zero
        bias[classes] = 0
        kernel[:, learned], bias[learned] = logistic.coef_.T, logistic.intercept_
    return kernel / deviation[:, None], bias - (mean / deviation) @ kernel
