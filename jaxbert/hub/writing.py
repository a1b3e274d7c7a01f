"""Writes a folder that the Auto classes of `transformers` load with no arguments."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from jaxbert import console
from jaxbert.hub.architectures import architecture_of
from jaxbert.hub.file_names import SAFETENSORS
from jaxbert.hub.release import Release, part_name
from jaxbert.hub.sentence_transformers import write_embedder
from jaxbert.hub.tokenizer_writing import write_tokenizer
from jaxbert.storage import write_json


class Written(NamedTuple):
    """What `write_release` wrote."""

    class_name: str  # in `transformers`
    release: Release  # in the form that was written


def write_release(release: Release, folder: Path) -> Written:
    """Writes the model's weights, config.json and tokenizer into an existing folder."""
    architecture = architecture_of(release.network.architecture)
    table = architecture.table(release.task)
    left_out = [part for part in release.params if not table.has(part)]
    if "pair_head" in left_out:
        left_out = ["pooler", "pair_head"]
    if left_out:
        names = " and ".join(map(part_name, left_out))
        console.warn(f"{architecture.class_name} has no place for the {names}, so the export leaves that out.")
    params = {part: tree for part, tree in release.params.items() if part not in left_out}
    release = architecture.fit(dataclasses.replace(release, params=params))

    tensors = table.to_tensors(release.params)
    class_name = architecture.class_for(release)
    head = class_name.removeprefix(architecture.class_name)
    if head == "Model" and architecture.names:
        tensors = {name.removeprefix(f"{architecture.prefix}."): tensor for name, tensor in tensors.items()}
    if "pooler" in params and head in ("ForMaskedLM", "ForTokenClassification", "ForQuestionAnswering"):
        console.say(
            "The pooler is kept for fine-tuning, though `transformers` will note that this class does not use it."
        )
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    # save_file would make a file that only its owner can read.
    (folder / SAFETENSORS).write_bytes(safetensors.numpy.save(contiguous, {"format": "pt"}))
    write_json(folder / "config.json", _common_config(release, class_name) | architecture.write_config(release))
    write_tokenizer(release, folder)
    if release.embedder and release.embedder.unsupported:
        console.warn(f"The export has the encoder alone, without {release.embedder.unsupported}.")
        release = dataclasses.replace(release, embedder=None)
    if release.embedder:
        write_embedder(release, folder)
    return Written(class_name, release)


def _common_config(release: Release, class_name: str) -> dict[str, Any]:
    """Returns the entries of config.json that every architecture has."""
    tokenizer, task = release.tokenizer, release.task
    config = {
        "architectures": [class_name],
        "model_type": release.network.architecture,
        "dtype": "float32",
        "tie_word_embeddings": True,
        "pad_token_id": tokenizer.pad_id,
        "bos_token_id": tokenizer.cls_id,
        "eos_token_id": tokenizer.sep_id,
        "jaxbert_trained_length": release.trained_length,
    }
    if task:
        config["id2label"] = dict(enumerate(task.labels))
        config["label2id"] = {label: id_ for id_, label in enumerate(task.labels)}
        config["problem_type"] = task.problem_type
        config["jaxbert_task"] = {"settings": task.settings, "seq_len": task.seq_len}
    return config
