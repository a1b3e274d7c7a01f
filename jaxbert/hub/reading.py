"""Reads the model in a Hugging Face folder, and reports which of its parts were loaded."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.hub.architecture import Architecture
from jaxbert.hub.architectures import ARCHITECTURES
from jaxbert.hub.download import ModelFiles
from jaxbert.hub.release import Release, TaskHead, part_name, parts_of
from jaxbert.hub.sentence_transformers import read_embedder
from jaxbert.hub.tensor_files import read_tensors
from jaxbert.hub.tensor_names import Tensors
from jaxbert.hub.tokenizer_files import read_tokenizer
from jaxbert.layers.network import NetworkConfig, Params, SpeedConfig
from jaxbert.layers.networks import NETWORKS
from jaxbert.layers.task_heads import Head
from jaxbert.storage import read_json

_USUAL_LENGTH = 512  # assumed for a release that has no position table and does not state its length
_OLD_ENDINGS = {".gamma": ".weight", ".beta": ".bias"}
_UNSUPPORTED = {
    "auto_map": "its own code, which is never run",
    "quantization_config": "quantization",
    "pruned_heads": "pruned heads",
}


def read_network(folder: Path, name: str) -> tuple[NetworkConfig, dict[str, Any]]:
    """Returns the network that config.json describes, and that file's contents. Messages call the model `name`."""
    with _naming(name):
        if not (folder / "config.json").is_file():
            raise UserError("It has neither a run's run.json nor a model's config.json. Check the path.")
        config = read_json(folder / "config.json")
        # The first releases of BERT named no type.
        kind = config.get("model_type", "bert" if "type_vocab_size" in config else None)
        if kind not in ARCHITECTURES:
            raise UserError(
                f"Its architecture, {kind}, is not supported. These are: {', '.join(ARCHITECTURES)}. "
                "If it comes from a plugin, install that or give --plugin MODULE."
            )
        for key, feature in _UNSUPPORTED.items():
            if config.get(key):
                raise UserError(f"It needs {feature} ({key} in config.json). Use a stock {kind} model.")
        return NETWORKS[kind].parse("model", ARCHITECTURES[kind].read_config(config)), config


def read_release(files: ModelFiles, name: str) -> tuple[Release, str]:
    """Returns the model, and a report of what was loaded and what was left unused."""
    folder = files.folder
    network, config = read_network(folder, name)
    architecture = ARCHITECTURES[network.architecture]
    with _naming(name):
        tokenizer = read_tokenizer(folder)
        if tokenizer.size > network.vocab_size:
            raise UserError(
                f"Its tokenizer has {tokenizer.size:,} entries and its token table {network.vocab_size:,} rows, so "
                "they do not belong together. Use the tokenizer that it was trained with."
            )
        if tokenizer.summary_is_last != network.summary_is_last:
            console.say(f"The tokenizer puts {tokenizer.roles.cls} at the wrong end for this network. Moving it.")
            tokenizer = network.template(tokenizer)
        task = _task(architecture, config)
        tensors = _under_usual_names(read_tensors(files.converted or folder), architecture)
        params = _take_parts(tensors, architecture, network, task)
        if params.keys() & {"mlm_head", "lm_head"} and config.get("tie_word_embeddings") is False:
            raise UserError("It has tie_word_embeddings=false, and untied output layers are not supported.")
        embedder = read_embedder(files, network.max_positions or config.get("jaxbert_trained_length") or _USUAL_LENGTH)
    task = task if "task_head" in params else None
    length = config.get("jaxbert_trained_length") or network.max_positions or _USUAL_LENGTH
    release = Release(network, params, tokenizer, length, task, embedder)
    if architecture.companion and (folder / architecture.companion / "config.json").is_file():
        companion, _ = read_release(ModelFiles(folder / architecture.companion), f"{name}/{architecture.companion}")
        with _naming(name):
            release = architecture.join(release, companion)
    report = f"Loaded {name}: {', '.join(part_name(part) for part in release.params)}"
    report += f" for the labels {_some(task.labels)}." if task else "."
    if tensors:
        report += f" Left unused: {_some(list(tensors))}."
    if embedder and embedder.unsupported:
        report += f" Only the encoder is used, since jaxbert cannot compute {embedder.unsupported}."
    elif embedder:
        scaled = ", normalised" if embedder.normalise else ""
        report += f" It embeds up to {embedder.seq_len} tokens, by {embedder.pooling} pooling{scaled}."
    return release, report


def _task(architecture: Architecture, config: Mapping[str, Any]) -> TaskHead | None:
    """Returns the fine-tuned head that config.json describes, if it describes one."""
    kinds = {architecture.task_class(kind).rpartition("For")[2]: kind for kind in architecture.task_names}
    if not (kind := kinds.get((config.get("architectures") or [""])[0].rpartition("For")[2])):
        return None
    names = config.get("id2label") or {str(id_): f"LABEL_{id_}" for id_ in range(config.get("num_labels", 2))}
    labels = tuple(str(names[id_]) for id_ in sorted(names, key=int))
    # `transformers` copies unknown keys into a model that it fine-tunes anew, where they would be stale.
    own = {} if "transformers_version" in config else config.get("jaxbert_task", {})
    return TaskHead(kind, labels, config.get("problem_type"), **own)


def _under_usual_names(tensors: Tensors, architecture: Architecture) -> Tensors:
    """Renames the tensors as `transformers` does today: with the encoder's prefix, and one name for a tied tensor."""
    prefix = f"{architecture.prefix}."
    in_encoder = {name.split(".")[1] for name in architecture.names.values() if name.startswith(prefix)}
    renamed = {}
    for name, tensor in tensors.items():
        stem, dot, ending = name.rpartition(".")
        name = stem + _OLD_ENDINGS.get(dot + ending, dot + ending)
        renamed[prefix + name if name.split(".")[0] in in_encoder else name] = tensor
    for second, first in architecture.tied.items():
        if second not in renamed:
            continue
        used = renamed.pop(second)
        if not np.array_equal(renamed.get(first, used), used):
            if used.ndim > 1:
                raise UserError(f"Its {second} differs from its {first}, and untied output layers are not supported.")
            console.warn(
                f"{second} differs from {first}. As in `transformers`, the first is used and the other dropped."
            )
        renamed[first] = used
    return renamed


def _take_parts(tensors: Tensors, architecture: Architecture, network: NetworkConfig, task: TaskHead | None) -> Params:
    """Returns every part whose tensors are all present, and removes those tensors from `tensors`."""
    table = architecture.table(task)
    params: Params = {}
    shapes = _shapes(network, task)
    for part in (part for part in parts_of(network) if table.has(part) and part in shapes):
        wanted = table.names({part: shapes[part]})
        missing = [name for name in wanted if name not in tensors]
        if missing and part == "encoder":
            raise UserError(
                f"Its weights lack {len(missing)} of the encoder's tensors: {_some(missing)}. Is the file whole?"
            )
        if 0 < len(missing) < len(wanted):
            console.warn(f"The {part_name(part)} is not loaded, since it lacks {_some(missing)}.")
        if not missing:
            for name, shape in wanted.items():
                if tensors[name].shape != shape:
                    raise UserError(f"Its {name} has the shape {tensors[name].shape}, and config.json implies {shape}.")
            params |= table.to_params({name: tensors.pop(name) for name in wanted}, {part: shapes[part]})
    if task and "task_head" in params and "pooler" not in params and _head(network, task).uses_pooler:
        raise UserError("Its classifier reads a pooler, which its weights lack. Is the file whole?")
    in_encoder = (name for name in tensors if name.startswith(f"{architecture.prefix}."))
    if stray := [name for name in in_encoder if not name.startswith(architecture.unused_tensors(network))]:
        raise UserError(f"Its encoder has tensors that config.json does not account for: {_some(stray)}.")
    return params


def _shapes(network: NetworkConfig, task: TaskHead | None) -> Params:
    """Returns the shapes of every part that the model could have."""

    def init(key: jax.Array) -> Params:
        return network.init_parts(key) | (_head(network, task).init(key) if task else {})

    return nn.unbox(jax.eval_shape(init, jax.random.key(0)))


def _head(network: NetworkConfig, task: TaskHead) -> Head:
    return Head(network, task.kind, len(task.labels), SpeedConfig())


def _some(names: list[str] | tuple[str, ...], shown: int = 6) -> str:
    """Lists the first few names, and counts the rest."""
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if names[shown:] else "")


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    """Puts the model's name in front of any refusal."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{name} cannot be loaded. {error}") from None
    except (TypeError, KeyError, AttributeError) as error:
        raise UserError(
            f"{name} cannot be loaded. One of its JSON files is not in the usual form: {error!r}."
        ) from error
