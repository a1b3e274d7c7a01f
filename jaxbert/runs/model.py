"""What `jaxbert.load` returns."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import tokenizers

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.models.network import Params, SpeedConfig
from jaxbert.runs.weights import Weights

_BATCH_SIZE = 32


class Model:
    """A trained encoder.

    `module.apply({"params": params}, input_ids, attention_mask, token_type_ids)` gives its last hidden
    states, and `tokenizer` is a `tokenizers.Tokenizer`. The names inside `params` are not public.
    """

    def __init__(self, weights: Weights, speed: SpeedConfig) -> None:
        self._weights = weights
        self._speed = speed
        self.module: nn.Module = weights.network.encoder(speed)
        self.params: Params = jax.device_put(weights.params["encoder"])
        # A copy, so that a caller who turns on padding or truncation changes nothing here.
        self.tokenizer: tokenizers.Tokenizer = weights.tokenizer.copy().backend
        self._apply = jax.jit(self.module.apply)

    def fill_mask(self, text: str, top_k: int = 5) -> list[list[dict[str, Any]]]:
        """For each [MASK] in `text`, its likeliest tokens as {token, id, score}."""
        weights, tokenizer = self._weights, self._weights.tokenizer
        if top_k < 1:
            raise UserError(f"--top-k must be 1 or more, not {top_k}.")
        if "mlm_head" not in weights.params:
            raise UserError(f"{weights.name} has no masked-LM head, so it cannot fill masks. Use a pretrained model.")
        if any("\ud800" <= character <= "\udfff" for character in text):
            raise UserError("The text is not valid UTF-8. Check the terminal's encoding.")
        ids = np.array(tokenizer.encode_query(text))
        if tokenizer.mask_id not in ids:
            raise UserError('The text has no [MASK] in it. Try: "The capital of France is [MASK]."')
        if len(ids) > weights.network.max_positions:
            raise UserError(f"The text has {len(ids)} tokens, and the model takes {weights.network.max_positions}.")
        self._weights.warn_of_untrained_positions(len(ids))
        hidden = self._hidden([ids.tolist()])[0][:, np.flatnonzero(ids == tokenizer.mask_id)]
        head = weights.network.masked_lm_head(self._speed)
        logits = head.apply({"params": weights.params["mlm_head"]}, hidden, weights.network.token_table(self.params))
        return [
            [
                {"token": tokenizer.spell(id_), "id": id_, "score": float(scores[id_])}
                for id_ in np.argsort(-scores[: tokenizer.size], kind="stable")[:top_k].tolist()
            ]
            for scores in np.asarray(jax.nn.softmax(logits[0]))
        ]

    def embed(self, texts: str | Sequence[str]) -> np.ndarray:
        """The mean of each text's last hidden states: [texts, hidden], or [hidden] for one string."""
        if isinstance(texts, str):
            return self.embed([texts])[0]
        limit = self._weights.network.max_positions
        rows = [encoding.ids for encoding in self._weights.tokenizer.backend.encode_batch(list(texts))]
        if cut := sum(len(row) > limit for row in rows):
            console.warn(f"{cut} of {len(rows)} texts were cut to the model's {limit} tokens.")
            rows = [row if len(row) <= limit else row[: limit - 1] + row[-1:] for row in rows]
        self._weights.warn_of_untrained_positions(max(map(len, rows), default=0))
        vectors = np.zeros((len(rows), self._weights.network.hidden_size), np.float32)
        by_length = np.argsort([len(row) for row in rows])
        for start in range(0, len(rows), _BATCH_SIZE):
            chosen = by_length[start : start + _BATCH_SIZE]
            hidden, is_real = self._hidden([rows[index] for index in chosen])
            vectors[chosen] = jnp.mean(hidden.astype(jnp.float32), axis=1, where=is_real[..., None])
        return vectors

    def _hidden(self, rows: list[list[int]]) -> tuple[jax.Array, np.ndarray]:
        """Pads to a power of two, so that few shapes are compiled."""
        lengths = np.array([len(row) for row in rows])
        length = min(max(16, 2 ** int(lengths.max() - 1).bit_length()), self._weights.network.max_positions)
        is_real = np.arange(length) < lengths[:, None]
        ids = np.full(is_real.shape, self._weights.tokenizer.pad_id, np.int32)
        ids[is_real] = np.concatenate(rows)
        return self._apply({"params": self.params}, ids, is_real), is_real
