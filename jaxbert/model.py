"""The loaded model that `jaxbert.load` returns."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import tokenizers

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.exporting.folder import export_weights
from jaxbert.hardware.mesh import Mesh, MeshConfig
from jaxbert.layers.network import EncoderInput, Params, SpeedConfig
from jaxbert.layers.task_heads import Head
from jaxbert.runs.task_model import predictor_for, task_of, usual_length
from jaxbert.runs.weights import Weights
from jaxbert.scoring.embeddings import TextEmbedder
from jaxbert.scoring.pseudo_likelihood import SentenceScorer
from jaxbert.storage import PathLike
from jaxbert.tasks.base import Task
from jaxbert.tasks.examples import Examples, as_text
from jaxbert.tasks.predictor import Predictor
from jaxbert.training.train_config import BatchConfig

_BATCH_SIZE = 32
_MOST_SCORES = _BATCH_SIZE * 512**2  # of one head in a batch
_SHORTEST = 16


class Model:
    """A trained encoder with its tokenizer and heads, as `jaxbert.load` returns it.

    Attributes:
        module: The encoder as a Flax module. `module.apply({"params": params}, input_ids, attention_mask,
            token_type_ids)` returns its last hidden states.
        params: The encoder's parameters. If you replace or change them, every method uses the new values. The names
            inside them are not public.
        tokenizer: A `tokenizers.Tokenizer`. It is a copy, so turning on its padding or truncation changes nothing here.
    """

    def __init__(self, weights: Weights, speed: SpeedConfig, fill_mask_flags: dict[str, Any] | None = None) -> None:
        self._weights = weights
        self._speed = speed
        self.module: nn.Module = weights.network.encoder(speed)
        self._heads = jax.device_put(weights.params)
        self.params: Params = self._heads.pop("encoder")
        self.tokenizer: tokenizers.Tokenizer = weights.tokenizer.copy().backend
        self._masked_logits = jax.jit(
            functools.partial(weights.network.masked_logits, speed=speed), compiler_options=fill_mask_flags
        )
        self._read_window = jax.jit(functools.partial(weights.network.read_window, speed=speed))
        self._logits = jax.jit(self._head_logits)
        self._every_layer = jax.jit(self._layer_values, static_argnums=0)
        self._predictor: tuple[list[Any], Task, Predictor] | None = None  # with the parameters that it was built for

    def fill_mask(self, text: str, top_k: int = 5) -> list[list[dict[str, Any]]]:
        """Returns the likeliest tokens for each [MASK] in a text, as {token, id, score}.

        Args:
            text: One text with at least one [MASK] in it.
            top_k: How many tokens to return for each mask.
        """
        weights, tokenizer = self._weights, self._weights.tokenizer
        if not isinstance(text, str):
            raise UserError(f"fill_mask takes one text, not a {type(text).__name__}. Call it once for each text.")
        if top_k < 1:
            raise UserError(f"--top-k must be 1 or more, not {top_k}.")
        if any("\ud800" <= character <= "\udfff" for character in text):
            raise UserError("The text is not valid UTF-8. Check the terminal's encoding.")
        query = tokenizer.encode_query(text)
        ids = np.array(query.ids)
        if tokenizer.mask_id not in ids:
            raise UserError('The text has no [MASK] in it. Try: "The capital of France is [MASK]."')
        if len(ids) > weights.network.longest_input:
            raise UserError(f"The text has {len(ids)} tokens, and the model takes {weights.network.max_positions}.")
        self._weights.warn_of_untrained_positions(len(ids))
        columns = np.flatnonzero(ids == tokenizer.mask_id)[None]
        logits = self._masked_logits(
            self._current_weights().params, self._padded([self._row(query)], weights.network.longest_input), columns
        )
        if logits is None:
            raise UserError(
                f"{weights.name} has no masked-LM head or generator, so it cannot fill masks. Use a pretrained model; "
                "an ELECTRA needs its generator in the subfolder `generator`."
            )
        logits = np.asarray(logits)[0]
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))  # in NumPy, which has nothing to compile
        return [
            [
                {"token": tokenizer.spell(id_), "id": id_, "score": float(scores[id_])}
                for id_ in np.argsort(-scores[: tokenizer.size], kind="stable")[:top_k].tolist()
            ]
            for scores in odds / odds.sum(axis=-1, keepdims=True)
        ]

    def pseudo_log_likelihood(self, sentences: str | Sequence[str]) -> Any:
        """Returns how likely the model finds each sentence, in nats: an array, or a number for one string.

        Each token is masked in turn, and the log-probabilities of the true tokens are added up.

        Args:
            sentences: One text or a list. None may be longer than the model takes.
        """
        if isinstance(sentences, str):
            return float(self.pseudo_log_likelihood([sentences])[0])
        return self._scorer(self._current_weights().params, [text.strip() for text in _checked_texts(sentences)])

    @functools.cached_property
    def _scorer(self) -> SentenceScorer:
        return SentenceScorer(self._weights.network, self._weights.tokenizer, self._speed, _first_device(), _BATCH_SIZE)

    def predict(self, inputs: str | Sequence[Any]) -> Any:
        """Returns a fine-tuned model's prediction for each of `inputs`, or for one string.

        Args:
            inputs: A list of texts or pairs. For a tagger each may also be a list of words, and for answering
                questions each is (question, context).
        """
        task, predictor = self._finetuned
        if isinstance(inputs, str):
            return self.predict([inputs])[0]
        _require_a_list(inputs)
        rows = [task.example(given, f"Input {number}") for number, given in enumerate(inputs, 1)]
        return predictor(Examples("The inputs", rows))[0] if rows else []

    @property
    def _finetuned(self) -> tuple[Task, Predictor]:
        """The task and its predictor, which is built again when the caller has changed the parameters."""
        leaves = jax.tree.leaves(self.params)
        if not self._predictor or list(map(id, leaves)) != list(map(id, self._predictor[0])):
            weights, task = self._current_weights(), task_of(self._weights, None)
            batch = BatchConfig.parse("train", {"seq_len": usual_length(weights, task)})
            self._predictor = leaves, task, predictor_for(weights, task, batch, Mesh(MeshConfig()), self._speed)
        return self._predictor[1:]

    def logits(self, texts: str | Sequence[str | tuple[str, str]]) -> Any:
        """Returns the logits of the model's head: a list with an array for each input, or one array for one string.

        A classifier gives [outputs]. A tagger, a question-answering model and a pretraining head give
        [tokens, outputs], with the control tokens included.

        Args:
            texts: One text, or a list of texts or of pairs. None may be longer than the model takes.
        """
        if isinstance(texts, str):
            return self.logits([texts])[0]
        params, found = self._current_weights().params, []
        for row in self._whole_rows(texts):
            logits = self._logits(params, self._padded([row], self._weights.network.longest_input))
            if logits is None:
                raise UserError(
                    f"{self._weights.name} has no head, so it has no logits. Use `embed` or `hidden_states`."
                )
            found.append(np.asarray(logits[0, : len(row)] if logits.ndim == 3 else logits[0]))
        return found

    def _head_logits(self, params: Params, tokens: tuple[Any, Any, Any]) -> jax.Array | None:
        network, task, speed = self._weights.network, self._weights.task, self._speed
        inputs = EncoderInput.of(*tokens)
        if task:
            return Head(network, task.kind, len(task.labels), speed).logits(params, inputs)
        return network.token_logits(params, network.states(params["encoder"], inputs, speed, None), speed)

    def hidden_states(self, texts: str | Sequence[str | tuple[str, str]]) -> Any:
        """Returns every layer's hidden states: a list with an array for each input, or one array for one string.

        Each array is [layers + 1, tokens, hidden], with the control tokens included. Layer 0 is the embedding output.

        Args:
            texts: One text, or a list of texts or of pairs. None may be longer than the model takes.
        """
        return self._of_every_layer("hidden_states", texts)

    def attentions(self, texts: str | Sequence[str | tuple[str, str]]) -> Any:
        """Returns every layer's attention weights: a list with an array for each input, or one array for one string.

        Each array is [layers, heads, tokens, tokens], and sums to 1 along its last axis.

        Args:
            texts: One text, or a list of texts or of pairs. None may be longer than the model takes.
        """
        return self._of_every_layer("attentions", texts)

    def export(self, out: PathLike, *, verify: bool = False) -> dict[str, Any]:
        """Writes the model, with its present `params`, to a new Hugging Face folder, as `jaxbert.export` does.

        Args:
            out: The local folder to write. It must be new or empty.
            verify: Also loads the folder in `transformers`, and compares it there. This needs the `torch` extra.
        """
        current = self._current_weights()
        current = dataclasses.replace(current, params=jax.tree.map(lambda p: np.asarray(p, np.float32), current.params))
        return export_weights(current, out, verify, is_modified=current.fingerprint != self._weights.fingerprint)

    def _of_every_layer(self, name: str, texts: Any) -> Any:
        if isinstance(texts, str):
            return self._of_every_layer(name, [texts])[0]
        found = []
        for row in self._whole_rows(texts):
            tokens, real = self._padded([row], self._weights.network.longest_input), slice(len(row))
            values = np.asarray(self._every_layer(name, self.params, tokens), np.float32)[:, 0]
            found.append(values[:, real] if name == "hidden_states" else values[:, :, real, real])
        return found

    def _layer_values(self, name: str, encoder: Params, tokens: tuple[Any, Any, Any]) -> jax.Array:
        return getattr(self._weights.network.every_layer(encoder, EncoderInput.of(*tokens), self._speed), name)

    def embed(self, texts: str | Sequence[str]) -> np.ndarray:
        """Returns a vector for each text: [texts, hidden], or [hidden] for one string.

        An embedding model pools, normalises and cuts in its own way. Any other gives the mean of its last states.

        Args:
            texts: One text or a list. A network with a memory reads a long text a window at a time. Any other cuts
                it, with a warning.
        """
        if isinstance(texts, str):
            return self.embed([texts])[0]
        if (embedder := self._weights.embedder) and embedder.unsupported:
            console.warn(f"`embed` gives the plain mean, since jaxbert cannot compute {embedder.unsupported}.")
        elif embedder:
            return self._own_embeddings(_checked_texts(texts))
        limit = self._weights.network.longest_input
        rows = self._rows(texts)
        if cut := sum(len(row) > limit for row in rows):
            console.warn(f"{cut} of {len(rows)} texts were cut to the model's {limit} tokens.")
            rows = [row if len(row) <= limit else np.delete(row, slice(limit - 1, -1), axis=0) for row in rows]
        window = self._weights.network.max_positions or self._weights.trained_length
        self._weights.warn_of_untrained_positions(min(window, max(map(len, rows), default=0)))
        vectors = np.zeros((len(rows), self._weights.network.hidden_size), np.float32)
        left = np.argsort([-len(row) for row in rows])
        while len(left):
            size = np.clip(_MOST_SCORES // min(len(rows[left[0]]), window) ** 2, 1, _BATCH_SIZE)
            chosen, left = left[:size], left[size:]
            vectors[chosen] = self._mean_states([rows[index] for index in chosen], window)
        return vectors

    def _own_embeddings(self, texts: list[str]) -> np.ndarray:
        embedder = self._embedder
        embedder.params, embedder.truncated = {"encoder": self.params}, 0
        vectors = embedder(texts)
        embedder.warn_of_cut_texts()
        return vectors

    @functools.cached_property
    def _embedder(self) -> TextEmbedder:
        batch = BatchConfig.parse("train", {"seq_len": self._weights.embedder_or_mean().seq_len})
        return TextEmbedder(self._weights, batch, _first_device(), self._speed)

    def _mean_states(self, rows: list[np.ndarray], window: int) -> np.ndarray:
        total, memory = np.zeros((len(rows), self._weights.network.hidden_size)), None
        for start in range(0, max(map(len, rows)), window):
            tokens = self._padded([row[start : start + window] for row in rows], window)
            hidden, memory = self._read_window(self.params, tokens, memory)
            total += np.asarray(jnp.sum(hidden, axis=1, dtype=jnp.float32, where=tokens[1][..., None]))
        return total / np.array([[len(row)] for row in rows])

    def _current_weights(self) -> Weights:
        """Returns the loaded weights with the encoder's parameters as the caller has left them."""
        return dataclasses.replace(self._weights, params={"encoder": self.params} | self._heads)

    def _rows(self, texts: Any) -> list[np.ndarray]:
        """Tokenizes a list of texts or pairs."""
        _require_a_list(texts)
        texts = list(texts)
        for number, given in enumerate(texts, 1):
            sides = given if isinstance(given, tuple | list) and len(given) == 2 else [given]
            if not all(isinstance(side, str) for side in sides):
                raise UserError(f"Input {number} is {given!r:.60}, and should be a text or a pair of texts.")
            for side in sides:
                as_text(side, f"Input {number}")  # refuses text that is not valid Unicode
        return [self._row(encoding) for encoding in self._weights.tokenizer.backend.encode_batch(texts)]

    def _whole_rows(self, texts: Any) -> list[np.ndarray]:
        """Tokenizes a list of texts or pairs, and refuses any that would have to be cut."""
        rows, network = self._rows(texts), self._weights.network
        longest = max(map(len, rows), default=0)
        if longest > network.longest_input:
            raise UserError(f"A text has {longest} tokens, and the model takes {network.max_positions}. Shorten it.")
        self._weights.warn_of_untrained_positions(longest)
        return rows

    def _row(self, encoding: tokenizers.Encoding) -> np.ndarray:
        """Returns each token's id and segment, as [tokens, 2]."""
        return np.stack([encoding.ids, self._weights.network.known_segments(np.array(encoding.type_ids))], axis=1)

    def _padded(self, rows: list[np.ndarray], longest: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns ids, attention mask and segments, padded to a power of two so that few shapes are compiled."""
        lengths = np.array([len(row) for row in rows])
        is_real = np.arange(min(max(_SHORTEST, 2 ** int(lengths.max() - 1).bit_length()), longest)) < lengths[:, None]
        padded = np.full((*is_real.shape, 2), (self._weights.tokenizer.pad_id, 0), np.int32)
        padded[is_real] = np.concatenate(rows)
        return padded[..., 0], is_real, padded[..., 1]


def _first_device() -> Mesh:
    return Mesh(MeshConfig(), jax.local_devices()[:1])


def _checked_texts(texts: Any) -> list[str]:
    _require_a_list(texts)
    return [as_text(text, f"Input {number}") for number, text in enumerate(texts, 1)]


def _require_a_list(inputs: Any) -> None:
    """Refuses a dictionary or a table, which would be read as the names of its columns."""
    if isinstance(inputs, Mapping) or hasattr(inputs, "columns") or not isinstance(inputs, Iterable):
        raise UserError(
            f"Give one text or a list of inputs, not a {type(inputs).__name__}. Of a table, give the text's column."
        )
