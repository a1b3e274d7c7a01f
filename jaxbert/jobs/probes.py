"""Builds the probes that a run on plain text scores at each of its evaluations."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from jaxbert.config.pretraining_config import RunConfig
from jaxbert.errors import UserError
from jaxbert.hardware.mesh import Mesh
from jaxbert.layers.network import SpeedConfig
from jaxbert.scoring.linear_probe import LinearProbe, ProbeExamples
from jaxbert.scoring.minimal_pairs import MinimalPairs
from jaxbert.scoring.pseudo_likelihood import SentenceScorer
from jaxbert.tasks import task_name
from jaxbert.tasks.examples import FileOptions
from jaxbert.tasks.features import Template
from jaxbert.text.readers.sources import find_table
from jaxbert.text.readers.tfds import TRAIN
from jaxbert.text.tokenizers.tokenizer import Tokenizer
from jaxbert.training.stage import Probe

_BATCH_SIZE = 16  # rows of 128 for each device, which fit beside a model in training


def probes_of(config: RunConfig, tokenizer: Tokenizer) -> list[Callable[[Mesh, SpeedConfig], Probe]]:
    """Reads the files that the `evaluation` section names, and returns a function that builds each probe."""
    found, asked = [], config.evaluation
    if asked.minimal_pairs:
        with _naming_the_key("evaluation.minimal_pairs"):
            pairs = MinimalPairs.read(asked.minimal_pairs, FileOptions())
        found.append(functools.partial(_of_pairs, pairs, config, tokenizer))
    if asked.probe:
        template = Template(tokenizer, config.train.phases[0].seq_len)
        with _naming_the_key("evaluation.probe"):
            examples = ProbeExamples(find_table(asked.probe, TRAIN), task_name(asked.probe_task), template)
        found.append(functools.partial(_of_labels, examples, config))
    return list(found)


def _of_pairs(pairs: MinimalPairs, config: RunConfig, tokenizer: Tokenizer, mesh: Mesh, speed: SpeedConfig) -> Probe:
    scorer = SentenceScorer(config.model, tokenizer, speed, mesh, _BATCH_SIZE)
    return lambda params: {"minimal_pairs_accuracy": float((pairs.margins(scorer, params) > 0).mean())}


def _of_labels(examples: ProbeExamples, config: RunConfig, mesh: Mesh, speed: SpeedConfig) -> Probe:
    fit = LinearProbe(examples, config.model, speed, mesh, _BATCH_SIZE)
    return lambda params: {f"probe_{name}": score for name, score in fit(params).items()}


@contextlib.contextmanager
def _naming_the_key(key: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(
            f"{key}: {error}\nPretraining has no flags for this file, so use the usual column names."
        ) from None
