"""Gives each text one vector, as a model's own settings say, or else as the mean of its last hidden states."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.hardware.mesh import Mesh
from jaxbert.hub.release import Release
from jaxbert.layers.network import EncoderInput, Params, SpeedConfig, Tokens
from jaxbert.layers.task_heads import pooled, unit_vectors
from jaxbert.scoring.forward import Forward, placed
from jaxbert.tasks.features import Template
from jaxbert.training.train_config import BatchConfig


class TextEmbedder:
    """Holds an encoder on a mesh, ready to be called on texts. It counts those that it has had to cut."""

    def __init__(self, model: Release, batch: BatchConfig, mesh: Mesh, speed: SpeedConfig) -> None:
        network = model.network
        network.check_length(batch.seq_len)
        self.settings = settings = dataclasses.replace(model.embedder_or_mean(), seq_len=batch.seq_len)
        self.truncated = 0

        def vectors(params: Params, tokens: Tokens, _: jax.Array) -> jax.Array:
            found = pooled(network, params["encoder"], EncoderInput(*tokens, None, True), speed, settings.pooling)
            return unit_vectors(found) if settings.normalise else found

        self._width = network.hidden_size
        self._template = Template(model.tokenizer, settings.seq_len)
        self._forward = Forward(vectors, network, model.tokenizer.pad_id, mesh, batch.batch_size)
        self.params = placed(network, {"encoder": model.params["encoder"]}, mesh)

    def __call__(self, texts: Sequence[str], prompt: str | None = None) -> np.ndarray:
        """Returns [texts, hidden]. `prompt` is put before each text, in place of the model's usual one."""
        prompt = self.settings.prompt if prompt is None else prompt
        rows, truncated = self._template.for_embedding([prompt + text for text in texts], self.settings.lowercase)
        self.truncated += truncated
        vectors = np.empty((len(rows), self._width), np.float32)
        with console.doing("embedding texts"):
            for places, found in self._forward(self.params, rows):
                vectors[places] = found
        if not np.isfinite(vectors).all():
            raise UserError("The model's outputs are not finite, so its weights are broken. Use an earlier checkpoint.")
        return vectors

    def for_comparing(self, texts: Sequence[str], prompt: str | None = None) -> np.ndarray:
        """Returns vectors whose products are the model's own measure of similarity, which is usually the cosine."""
        vectors = self(texts, prompt)
        return vectors if self.settings.similarity == "dot" else unit_rows(vectors)

    def warn_of_cut_texts(self) -> None:
        """Says how many texts have been cut so far, if any."""
        if self.truncated:
            console.warn(f"Texts that are cut to {self.settings.seq_len} tokens (train.seq_len): {self.truncated:,}.")


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Returns the vectors scaled to a length of 1."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
