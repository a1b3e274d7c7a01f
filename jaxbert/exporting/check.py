"""Compares an exported folder with the model that it came from, on a few texts that are chosen to be hard."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxbert.errors import UserError
from jaxbert.hub.architectures import architecture_of
from jaxbert.hub.download import ModelFiles
from jaxbert.hub.reading import read_release
from jaxbert.hub.release import Release
from jaxbert.layers.network import EncoderInput, Params, SpeedConfig, apply
from jaxbert.layers.task_heads import Head

Probe = tuple[str] | tuple[str, str]
_TOLERANCE = 1e-4  # as a share of the largest value: more than float32's rounding, less than the wrong form of GELU
_LONGEST_PROBE = 1024  # attention over 8,192 tokens would take minutes and gigabytes


class Outputs(NamedTuple):
    """Padded rows of tokens, and a model's outputs for them by name. Outputs for padding are zero."""

    input_ids: np.ndarray
    segment_ids: np.ndarray
    is_real: np.ndarray
    values: dict[str, np.ndarray]


def probe_length(release: Release) -> int:
    """Returns the length to which the probes are cut or padded."""
    return min(release.network.max_positions or release.trained_length, _LONGEST_PROBE)


def probes(release: Release) -> list[Probe]:
    """Returns texts with capitals, accents, Chinese, a mask, a pair and added tokens. The last fills a whole row."""
    tokenizer = release.tokenizer
    added = [token.content for token in tokenizer.backend.get_added_tokens_decoder().values()]
    added = [token for token in added if token not in tokenizer.roles]
    return [
        (f"Café ÄPFEL {tokenizer.roles.mask} 苹果, it's Ｎo.  1!",),
        ("A first text.", "第二段 and the second."),
        (" ".join([*added, *["The quick brown fox jumps over 13 lazy dogs."] * probe_length(release)]),),
    ]


def scored_columns(length: int) -> np.ndarray:
    """Returns the columns whose vocabulary logits are compared. All of them would take gigabytes."""
    return np.unique([*range(length)[:16], *range(length)[-16:]])


def run_probes(release: Release) -> Outputs:
    """Returns the model's outputs for the probes."""
    backend = release.tokenizer.copy().backend
    backend.enable_truncation(probe_length(release))
    encodings = [backend.encode(*probe) for probe in probes(release)]
    return run_rows(release, [(encoding.ids, encoding.type_ids) for encoding in encodings], probe_length(release))


def run_rows(release: Release, rows: Sequence[tuple[Sequence[int], Sequence[int]]], length: int) -> Outputs:
    """Returns the model's outputs for rows of (token ids, segment ids), padded to `length` as the export pads."""
    network, speed = release.network, SpeedConfig(dtype="float32", layers="scan")
    ids = np.full((len(rows), length), release.tokenizer.pad_id)
    segments, is_real = np.zeros_like(ids), np.zeros_like(ids)
    for number, (row_ids, row_segments) in enumerate(rows):
        place = number, slice(-len(row_ids), None) if network.summary_is_last else slice(len(row_ids))
        ids[place], segments[place], is_real[place] = row_ids, network.known_segments(np.array(row_segments)), 1

    @jax.jit
    def forward(params: Params, ids: jax.Array, is_real: jax.Array, segments: jax.Array) -> dict[str, jax.Array]:
        hidden = apply(network.encoder(speed), params["encoder"], ids, is_real, segments)
        values = {"hidden states": hidden * is_real[..., None]}
        columns = scored_columns(length)
        if (logits := network.token_logits(params, hidden[:, columns], speed)) is not None:
            values["logits"] = logits * is_real[:, columns, None]
        if (logits := architecture_of(network.architecture).pair_logits(network, params, hidden, speed)) is not None:
            values["pair logits"] = logits
        if task := release.task:
            head = Head(network, task.kind, len(task.labels), speed)
            logits = head.logits(params, EncoderInput(ids, is_real, segments))
            values["task logits"] = logits if logits.ndim == 2 else logits * is_real[..., None]
        return values

    # One row at a time, since attention over a long row takes much memory.
    params = jax.device_put(release.params)
    outputs = [forward(params, *(array[None] for array in row)) for row in zip(ids, is_real, segments, strict=True)]
    return Outputs(ids, segments, is_real, jax.tree.map(lambda *parts: np.concatenate(parts), *outputs))


def check_reloaded(folder: Path, written: Release, expected: Outputs) -> float:
    """Reads the folder back, and returns the largest difference from the `expected` outputs for the probes.

    Raises a UserError if a tensor, a setting or a label differs from what was `written`, or if an output is wrong.
    """
    reloaded, _ = read_release(ModelFiles(folder), "The export")
    ours, theirs = (dict(jax.tree.leaves_with_path(release.params)) for release in (written, reloaded))
    if ours.keys() != theirs.keys() or not all(np.array_equal(ours[path], theirs[path]) for path in ours):
        raise failure("reloaded, its tensors differ")
    meant, found = (release.network.continued().model_dump(exclude={"initializer"}) for release in (written, reloaded))
    if meant != found or (written.task, written.embedder) != (reloaded.task, reloaded.embedder):
        raise failure("reloaded, its settings differ")
    return compare(expected, run_probes(reloaded), "reloaded")


def compare(expected: Outputs, found: Outputs, where: str) -> float:
    """Returns the largest difference in any output. Raises a UserError if it is more than rounding."""
    for name, ours, theirs in zip(("token ids", "segment ids", "padding"), expected[:3], found[:3], strict=True):
        if not np.array_equal(ours, theirs):
            raise failure(f"{where}, it gives other {name}")
    if "logits" in expected.values and "logits" not in found.values:
        raise failure(f"{where}, it has no pretraining head")
    differences = []
    for name in expected.values.keys() & found.values.keys():
        differences.append(float(np.abs(expected.values[name] - found.values[name]).max()))
        if not differences[-1] <= _TOLERANCE * max(1, np.abs(expected.values[name]).max()):
            raise failure(f"{where}, its {name} differ by {differences[-1]:.2g}")
    return max(differences)


def failure(cause: str) -> UserError:
    """Returns the error for an export that does not behave as its model does."""
    return UserError(f"The export failed its check and was not kept: {cause}. Please report this as a bug.")
