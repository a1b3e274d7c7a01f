"""Scores sentences by pseudo-log-likelihood (Salazar et al., 2020).

Each token is masked in turn, and the log-probabilities of the true tokens are added up. Control tokens are not scored.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxbert import console
from jaxbert.data.layouts.base import count_up
from jaxbert.errors import UserError
from jaxbert.hardware.mesh import Mesh
from jaxbert.layers.network import NetworkConfig, Params, SpeedConfig, Tokens
from jaxbert.scoring.forward import Forward
from jaxbert.tasks.features import Template
from jaxbert.text.tokenizers.tokenizer import Tokenizer
from jaxbert.training.losses import cross_entropy


class SentenceScorer:
    """Gives sentences their pseudo-log-likelihood under any parameters of one network."""

    def __init__(
        self, network: NetworkConfig, tokenizer: Tokenizer, speed: SpeedConfig, mesh: Mesh, batch_size: int
    ) -> None:
        # Sentences are too short for a fused kernel to repay the check that each of their lengths would need.
        speed = speed.model_copy(update={"attention": "plain"})

        def log_probability(params: Params, tokens: Tokens, columns: jax.Array) -> jax.Array:
            ids, is_masked = tokens[0], jnp.arange(tokens[0].shape[1]) == columns[:, None]
            masked = jnp.where(is_masked, tokenizer.mask_id, ids), *tokens[1:]
            logits = network.masked_logits(params, masked, columns[:, None], speed)
            if logits is None:
                raise UserError(
                    "The model has no masked-LM head or generator, so it cannot score sentences. Use a pretrained "
                    "model; an ELECTRA needs its generator in the subfolder `generator`."
                )
            return -cross_entropy(logits[:, 0], ids.sum(axis=1, where=is_masked))

        self._template = Template(tokenizer, network.longest_input)
        self._forward = Forward(log_probability, network, tokenizer.pad_id, mesh, batch_size)

    def __call__(self, params: Params, sentences: Sequence[str]) -> np.ndarray:
        """Returns each sentence's score in nats. Sentences that have the same tokens get exactly the same score."""
        numbers: dict[tuple[int, ...], int] = {}
        tokenized = (tuple(encoding.ids) for encoding in self._template.tokenize(sentences))
        same_as = [numbers.setdefault(ids, len(numbers)) for ids in tokenized]
        rows, sizes = [self._template.fill(ids) for ids in numbers], np.array([len(ids) for ids in numbers], int)
        if sizes.max(initial=0) > (room := self._template.room(1)):
            sentence = sentences[same_as.index(int(sizes.argmax()))]
            raise UserError(f"{sentence[:60]!r}... has {sizes.max()} tokens, and the model takes {room}. Shorten it.")
        chosen = np.repeat(np.arange(len(rows)), sizes)
        columns = np.array([row.starts[0] for row in rows], int)[chosen] + count_up(sizes)
        totals = np.zeros(len(rows))
        with console.doing("scoring sentences"), console.progress_bar() as bar:
            progress = bar.add_task("Scoring sentences", total=len(chosen))
            for places, found in self._forward(params, rows, chosen, columns):
                np.add.at(totals, chosen[places], found)
                bar.advance(progress, len(places))
        if not np.isfinite(totals).all():
            raise UserError("The model's outputs are not finite, so its weights are broken. Use an earlier checkpoint.")
        return totals[same_as]
