"""Retrieval in BEIR's layout: every document is ranked for each query, and the ranking is scored by its judgements."""

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.hardware.mesh import Mesh
from jaxbert.hub.release import Release
from jaxbert.layers.network import SpeedConfig
from jaxbert.scoring.embeddings import TextEmbedder
from jaxbert.scoring.yardstick import Yardstick
from jaxbert.storage import PathLike, local_path
from jaxbert.tasks.examples import Example, Examples, FileOptions, as_text
from jaxbert.tasks.readers.columns import Columns
from jaxbert.tasks.readers.streaming import in_chunks, stream_cells, titled
from jaxbert.tasks.regression import as_number
from jaxbert.training.train_config import BatchConfig

_RANKED, _TOP = 100, 10
_DOCUMENTS_AT_ONCE = 4096
_JUDGEMENTS = [("query-id", "corpus-id"), ("query-id", "doc-id")]
_LAYOUT = "BEIR's layout is a folder with corpus.jsonl, queries.jsonl and qrels/test.tsv."


class Retrieval(Yardstick):
    """Holds the judged queries. The corpus is streamed, so it may have any size.

    A query's answer is the grade of each relevant document, and its outcome is its nDCG at 10 and its recall at 100.
    """

    name = "retrieval"
    headline = ("ndcg_at_10",)

    def __init__(self, examples: Examples, corpus: Path, encoding: str) -> None:
        super().__init__(examples)
        self._corpus, self._encoding = corpus, encoding

    @classmethod
    def read(cls, source: PathLike, options: FileOptions) -> Self:
        folder, split = local_path(source), "test"
        if not folder.exists() and "@" in folder.name:
            name, _, split = folder.name.rpartition("@")
            folder = folder.with_name(name)
        corpus, encoding = _file(folder, "corpus"), options.encoding
        columns = Columns(FileOptions(encoding=encoding), (), "score", True, only_texts=_JUDGEMENTS)
        judgements = columns.read(_file(folder / "qrels", split), as_number)
        grades: dict[str, dict[str, float]] = collections.defaultdict(dict)
        for (query, document), grade, *_ in judgements.rows:
            grades[query] |= {document: grade} if grade > 0 else {}
        queries = _file(folder, "queries")
        texts = dict(_texts(queries, encoding))
        if absent := [query for query in grades if query not in texts]:
            raise UserError(f"{judgements.source} judges the query {absent[0]!r}, which {queries} lacks. Mend one.")
        rows = [Example((texts[query],), found, ids={"id": query}) for query, found in grades.items() if found]
        counts = {"queries_without_answers": len(grades) - len(rows)}
        return cls(Examples(str(queries), rows, counts=counts), corpus, encoding)

    def outcomes(self, model: Release, batch: BatchConfig, mesh: Mesh, speed: SpeedConfig) -> np.ndarray:
        embedder, rows = TextEmbedder(model, batch, mesh, speed), self.examples.rows
        queries = embedder.for_comparing([row.texts[0] for row in rows], embedder.settings.query_prompt)
        # In some sets, such as ArguAna, a query is a document too, perhaps under a title, and would find itself.
        itself = {row.ids["id"]: at for at, row in enumerate(rows) if row.ids["id"] not in row.answer}
        best_scores, best_numbers = np.empty((len(rows), 0), np.float32), np.empty((len(rows), 0), int)
        numbers: dict[str, int] = {}
        for documents in in_chunks(_texts(self._corpus, self._encoding), _DOCUMENTS_AT_ONCE):
            first = len(numbers)
            for id_, _ in documents:
                if id_ in numbers:
                    raise UserError(f"{self._corpus} has two documents with the id {id_!r}. Give each its own.")
                numbers[id_] = len(numbers)
            vectors = embedder.for_comparing([text for _, text in documents], embedder.settings.document_prompt)
            scores = queries @ vectors.T
            for column, (id_, text) in enumerate(documents):
                if id_ in itself and text.endswith(rows[itself[id_]].texts[0]):
                    scores[itself[id_], column] = -np.inf
            kept = min(_RANKED, len(documents))
            columns = np.sort(np.argpartition(-scores, kept - 1, axis=1)[:, :kept], axis=1)
            scores = np.hstack([best_scores, np.take_along_axis(scores, columns, axis=1)])
            offered = np.hstack([best_numbers, first + columns])
            order = np.argsort(-scores, axis=1, kind="stable")[:, :_RANKED]
            best_scores, best_numbers = (np.take_along_axis(array, order, axis=1) for array in (scores, offered))
            console.say(f"Ranked {len(numbers):,} documents.")
        embedder.warn_of_cut_texts()
        ids, relevant = list(numbers), {document for row in rows for document in row.answer}
        if absent := relevant - numbers.keys():
            console.warn(f"{self._corpus} lacks {len(absent):,} relevant documents, such as {min(absent)!r}.")
        return np.array(
            [_outcome(row.answer, [ids[n] for n in found]) for row, found in zip(rows, best_numbers, strict=True)]
        )

    def score(self, outcomes: np.ndarray, numbers: np.ndarray) -> dict[str, Any]:
        return dict(zip(("ndcg_at_10", "recall_at_100"), outcomes[numbers].mean(axis=0).tolist(), strict=True))


def _texts(file: Path, encoding: str) -> Iterator[tuple[str, str]]:
    """Yields the id and the text of each record."""
    for place, (text, id_, other_id, title) in stream_cells(file, encoding, "text", ("_id", "id", "title")):
        id_ = as_text(other_id if id_ is None else id_, f"{place}: _id").strip()
        yield id_, titled(title, as_text(text, f"{place}: text"))


def _outcome(grades: dict[str, float], ranking: list[str]) -> tuple[float, float]:
    """Returns the nDCG at 10, with the grades as gains as in trec_eval, and the recall at 100."""

    def discounted(gains: list[float]) -> float:
        return float(np.sum(gains[:_TOP] / np.log2(2 + np.arange(len(gains[:_TOP])))))

    gains = [grades.get(document, 0) for document in ranking]
    return discounted(gains) / discounted(sorted(grades.values(), reverse=True)), np.count_nonzero(gains) / len(grades)


def _file(folder: Path, name: str) -> Path:
    """Returns the folder's one file of that name, with any suffix and in any case."""
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    found = [file for file in files if file.is_file() and file.name.lower().partition(".")[0] == name.lower()]
    if len(found) != 1:
        others = f" It has {', '.join(file.name for file in files[:8])}." if files else ""
        raise UserError(
            f"{folder} needs one file called {name}, and has {len(found)}.{others} {_LAYOUT} FOLDER@SPLIT chooses "
            "other judgements than test."
        )
    return found[0]
