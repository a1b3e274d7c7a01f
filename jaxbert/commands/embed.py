"""`jaxbert embed`: writes a vector for each text of a file, which may have any size."""

import collections
import contextlib
import hashlib
import io
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxbert import console
from jaxbert.commands.yardsticks import forward_settings
from jaxbert.config.recipes import Overrides, read_overrides
from jaxbert.errors import UserError
from jaxbert.hardware import hosts
from jaxbert.runs.weights import open_weights
from jaxbert.scoring.embeddings import TextEmbedder
from jaxbert.storage import PathLike, local_path, read_json, sole_writer, write_json
from jaxbert.tasks.examples import BadRows, FileOptions, as_text
from jaxbert.tasks.readers.streaming import in_chunks, stream_cells, titled
from jaxbert.tasks.report import warn_of_counts
from jaxbert.text.lost_characters import measure_loss
from jaxbert.text.readers.sources import find_table
from jaxbert.text.readers.tfds import DEV

_TEXTS_AT_ONCE = 16_384


def embed(
    model: PathLike,
    file: PathLike,
    out: PathLike,
    overrides: Overrides = (),
    *,
    text_field: str | None = None,
    prompt: str | None = None,
    encoding: str = "utf-8",
    skip_bad: bool = False,
) -> dict[str, Any]:
    """Writes a float32 array with a row for each text of a file, in order. The same call again resumes.

    Args:
        model: A run folder, RUN@STEP, RUN@best, a Hugging Face folder or a hub id.
        file: A text file with one text on each line, or a table.
        out: The .npy file to write, which must not exist.
        overrides: Changes to `train.batch_size`, `train.seq_len`, `mesh` or `speed`.
        text_field: The name of the text's column. Without it that is the obvious one, after any `title`.
        prompt: Text to put before each text, such as "query: ", in place of the model's usual prompt.
        encoding: The encoding of the file.
        skip_bad: Whether to leave out and count the rows that cannot be read, instead of stopping at the first.

    Returns:
        The file (`out`), its `rows` and `dimensions`, and the counts of what was cut or left out.
    """
    hosts.join()
    target, source = local_path(out), find_table(file, DEV)
    if target.suffix != ".npy" or hosts.from_leader(target.exists):
        raise UserError(f"--out {target} must be a new file that ends in .npy. Nothing is overwritten.")
    weights, counts = open_weights(model), collections.Counter(skipped_rows=0, bad_rows=0, empty_texts=0)
    embedder = TextEmbedder(weights, *forward_settings(weights, overrides))
    if prompt is None and (for_queries := embedder.settings.query_prompt) != embedder.settings.document_prompt:
        console.warn(
            f"The model has the prompt {for_queries!r} for queries and {embedder.settings.document_prompt!r} for "
            f"documents. These texts get {embedder.settings.prompt!r}. Choose with --prompt."
        )
    hosts.require_alike(lambda: {"the model": weights.fingerprint, **read_overrides(overrides)})
    texts = _texts(source, text_field, FileOptions(encoding=encoding, skip_bad=skip_bad), counts)
    # This covers the settings and every text so far, so that a resumed file cannot mix two sets of vectors.
    digest = hashlib.sha256(ascii((weights.fingerprint, embedder.settings, prompt)).encode())
    draft, rows = _Draft(target, weights.network.hidden_size), 0
    with contextlib.ExitStack() as held:
        done = hosts.from_leader(lambda: held.enter_context(draft.opened()))
        embedder.truncated = done["truncated"]
        for chunk in in_chunks(texts, _TEXTS_AT_ONCE):
            if not rows:
                measure_loss(weights.tokenizer, chunk, str(source))
            digest.update(ascii(chunk).encode())
            rows += len(chunk)
            if rows > done["rows"]:
                draft.require(done, rows - len(chunk) >= done["rows"])
                vectors = embedder(chunk, prompt)
                progress = {"rows": rows, "digest": digest.hexdigest(), "truncated": embedder.truncated}
                hosts.from_leader(lambda: draft.add(vectors, progress))  # noqa: B023 (it is called at once)
                console.say(f"Embedded {rows:,} texts.")
            elif rows == done["rows"]:
                draft.require(done, digest.hexdigest() == done["digest"])
                console.say(f"Resuming after {rows:,} texts.")
        if not rows:
            raise UserError(f"{source} holds no texts. Check the file.")
        draft.require(done, rows >= done["rows"])
        hosts.from_leader(lambda: draft.finish(rows))
    hosts.from_leader(draft.remove)
    embedder.warn_of_cut_texts()
    warn_of_counts(str(source), counts)
    if counts["skipped_rows"] or counts["bad_rows"]:
        console.warn(f"Those rows have no vector, so the rows of {target} are not the lines of {source}.")
    return {"out": str(target), "rows": rows, "dimensions": draft.width, "truncated": embedder.truncated, **counts}


def _texts(
    source: Path, text_field: str | None, options: FileOptions, counts: collections.Counter[str]
) -> Iterator[str]:
    bad_rows = BadRows(options)

    def on_skipped(fault: str | None) -> None:
        if fault:
            bad_rows.add(fault)
        counts["bad_rows" if fault else "skipped_rows"] += 1

    for place, (cell, title) in stream_cells(source, options.encoding, text_field, ["title"], on_skipped):
        try:
            text = titled(None if text_field else title, as_text(cell, f"{place}: the text").strip())
        except UserError as error:
            on_skipped(str(error))
        else:
            counts["empty_texts"] += not text
            yield text


class _Draft:
    """The array while it is written: a folder beside it, with the vectors so far and a record of how many those are."""

    def __init__(self, target: Path, width: int) -> None:
        self.width, self._target = width, target
        self._folder = target.with_name(f"{target.name}.unfinished")
        self._vectors, self._progress = self._folder / "vectors", self._folder / "progress.json"

    @contextlib.contextmanager
    def opened(self) -> Iterator[dict[str, Any]]:
        """Locks the draft, and yields what an earlier start has recorded."""
        with sole_writer(self._folder):
            is_begun = self._progress.exists() and self._vectors.exists()
            yield read_json(self._progress) if is_begun else {"rows": 0, "truncated": 0}

    def require(self, done: dict[str, Any], is_the_same_job: bool) -> None:
        if not is_the_same_job:
            raise UserError(
                f"{self._folder} holds {done['rows']:,} vectors from other texts, settings or weights. Delete it, or "
                "choose another --out."
            )

    def add(self, vectors: np.ndarray, progress: dict[str, Any]) -> None:
        self._vectors.touch()
        with self._vectors.open("r+b") as file:
            file.seek(len(self._header(0)) + (progress["rows"] - len(vectors)) * vectors[0].nbytes)
            file.write(vectors.astype("<f4").tobytes())
            file.truncate()
            file.flush()
            os.fsync(file.fileno())
        write_json(self._progress, progress)

    def finish(self, rows: int) -> None:
        with self._vectors.open("r+b") as file:
            file.write(self._header(rows))
        self._vectors.rename(self._target)

    def remove(self) -> None:
        shutil.rmtree(self._folder)

    def _header(self, rows: int) -> bytes:
        """Returns the array's header. NumPy pads it so that its size does not depend on the number of rows."""
        about = {"descr": "<f4", "fortran_order": False, "shape": (rows, self.width)}
        np.lib.format.write_array_header_1_0(header := io.BytesIO(), about)
        return header.getvalue()
