"""Scores a model's embeddings on pairs of texts: those that have a similarity, and those that belong together."""

from typing import Any, Self

import numpy as np

from jaxbert.errors import UserError
from jaxbert.hardware.mesh import Mesh
from jaxbert.hub.release import Release
from jaxbert.layers.network import SpeedConfig
from jaxbert.scoring.embeddings import TextEmbedder, unit_rows
from jaxbert.scoring.yardstick import Yardstick
from jaxbert.storage import PathLike
from jaxbert.tasks.embedding import Embedding
from jaxbert.tasks.examples import FileOptions
from jaxbert.tasks.features import Template
from jaxbert.tasks.regression import Regression, correlations
from jaxbert.text.readers.sources import find_table
from jaxbert.text.readers.tfds import DEV
from jaxbert.training.train_config import BatchConfig


class Similarity(Yardstick):
    """Holds pairs that each have a number, as STS-B does. A pair's outcome is the cosine of its texts' vectors."""

    name = "similarity"
    headline = ("spearman",)

    @classmethod
    def read(cls, source: PathLike, options: FileOptions) -> Self:
        examples = Regression().read(find_table(source, DEV), options, labelled=True)
        if len(examples.text_fields) != 2:
            raise UserError(f"{examples.source} must have pairs. Give --text-field for each of the two columns.")
        return cls(examples)

    def outcomes(self, model: Release, batch: BatchConfig, mesh: Mesh, speed: SpeedConfig) -> np.ndarray:
        embedder = TextEmbedder(model, batch, mesh, speed)
        vectors = unit_rows(embedder([text.strip() for row in self.examples.rows for text in row.texts]))
        embedder.warn_of_cut_texts()
        return np.sum(vectors[::2] * vectors[1::2], axis=1, dtype=float)

    def score(self, outcomes: np.ndarray, numbers: np.ndarray) -> dict[str, Any]:
        return correlations(np.array([self.examples.rows[number].answer for number in numbers]), outcomes[numbers])


class Positives(Yardstick):
    """Holds what the embedding task trains on. An outcome is the rank of an anchor's positive among all candidates."""

    name = "embedding"
    headline = ("mrr",)

    @classmethod
    def read(cls, source: PathLike, options: FileOptions, task: Embedding | None = None) -> Self:
        return cls((task or Embedding()).read(find_table(source, DEV), options, labelled=True))

    def outcomes(self, model: Release, batch: BatchConfig, mesh: Mesh, speed: SpeedConfig) -> np.ndarray:
        embedder, rows = TextEmbedder(model, batch, mesh, speed), self.examples.rows
        task = Embedding.parse("task", Embedding.settings_from(model).get("task", {}))
        prompts = task.query_prompt, task.document_prompt, task.document_prompt
        vectors = embedder([prompts[at] + text for row in rows for at, text in enumerate(row.texts)], prompt="")
        embedder.warn_of_cut_texts()
        features = task.encode(self.examples, Template(model.tokenizer, batch.seq_len), for_training=False)
        by_example = list(unit_rows(vectors).reshape(len(rows), len(rows[0].texts), -1))
        return np.array([found["rank"] for found in task.decode(self.examples, features, by_example)])

    def score(self, outcomes: np.ndarray, numbers: np.ndarray) -> dict[str, Any]:
        return {"mrr": float(np.mean(1 / outcomes[numbers])), "accuracy": float(np.mean(outcomes[numbers] == 1))}
