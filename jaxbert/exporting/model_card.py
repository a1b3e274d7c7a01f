"""Writes the README.md of an exported model."""

import re
import textwrap
from pathlib import Path
from typing import Any

import jax
import yaml

from jaxbert.hub.lineage import Lineage
from jaxbert.hub.release import Release
from jaxbert.hub.tokenizer_writing import GENERIC_CLASS, tokenizer_class
from jaxbert.hub.writing import Written
from jaxbert.runs.run_folder import RunFolder
from jaxbert.runs.weights import Weights
from jaxbert.training.metrics_log import read_metrics

_PIPELINES = {
    "SequenceClassification": "text-classification",
    "TokenClassification": "token-classification",
    "QuestionAnswering": "question-answering",
}
_CORPUS = "{tokens:,} tokens in {sentences:,} sentences and {documents:,} documents."
_CORPUS_SCORES = (
    "Losses are in nats, on the recipe's own rows and masks. `masked_loss` counts the targets whose token was "
    "hidden, and `unigram_loss` is what word frequencies alone score on those."
)
_TASK_DATA = "{examples:,} training examples, and {dev_examples:,} in the dev set."
_TASK_SCORES = "These are on the dev set. If it chose this checkpoint, expect a little less on new data."
_RECIPE_SECTIONS = ("model", "objective", "task", "rows", "masking", "augment", "intermediate", "train", "optimizer")


def model_card(weights: Weights, written: Written, subfolder: str, is_modified: bool) -> str:
    """Returns the card of one network of the model `weights`: its origin, data, scores, recipe, use and limits."""
    class_name, release = written
    header: dict[str, Any] = {"library_name": "transformers", "tags": ["jaxbert", weights.network.architecture]}
    if "mlm_head" in release.params:
        header |= {"pipeline_tag": "fill-mask", "mask_token": weights.tokenizer.roles.mask}
    if release.task:
        header["pipeline_tag"] = _PIPELINES[release.task.kind]
    if release.embedder:
        header |= {"library_name": "sentence-transformers", "pipeline_tag": "sentence-similarity"}
    size = sum(leaf.size for leaf in jax.tree.leaves(release.params))
    paragraphs = [
        f"---\n{yaml.safe_dump(header | weights.lineage, sort_keys=False)}---",
        f"# {class_name}, {size:,} parameters",
    ]
    if subfolder:
        paragraphs.append(f"This is the {subfolder} of the model one folder up, whose recipe follows.")
    paragraphs += _descent(weights.lineage)
    if is_modified:
        paragraphs.append(f"Loaded from {_name(weights.name)} with jaxbert. Its parameters were then changed.")
    elif weights.run:
        paragraphs += _training(weights.run, weights.step or 0)
    else:
        paragraphs.append(f"Converted from {_name(weights.name)}.")
    if advice := _advice(release):
        paragraphs += ["## Use", *advice]
    paragraphs += ["## Limits", untrained_positions(weights) or _length(weights)]
    return "\n\n".join(paragraphs) + "\n"


def _descent(lineage: Lineage) -> list[str]:
    sentences = []
    if bases := lineage.get("base_model"):
        names = ", ".join(_name(str(base)) for base in (bases if isinstance(bases, list) else [bases]))
        sentences.append(f"It descends from {names}.")
    if licence := lineage.get("license_name") or lineage.get("license"):
        sentences.append(f"The model that it descends from has the licence {_name(str(licence))}.")
    return [" ".join(sentences)] if sentences else []


def _advice(release: Release) -> list[str]:
    """Returns what a user of `transformers` must do to get the answers that jaxbert gives."""
    task, tokenizer, advice = release.task, release.tokenizer, []
    if task and task.seq_len:
        how = {
            "SequenceClassification": "Pass `truncation=True` to the tokenizer or the pipeline, to cut a text there.",
            "TokenClassification": "Split a longer text, or pass `stride` to the pipeline, to tag every word.",
            "QuestionAnswering": "Read a longer passage in overlapping windows.",
        }
        advice.append(f"It was fine-tuned on rows of up to {task.seq_len} tokens. {how[task.kind]}")
    if task and task.problem_type == "multi_label_classification":
        advice.append("Give the pipeline `top_k=None`, and take each label whose score is over 0.5.")
    if release.embedder:
        advice.append("Load it with `SentenceTransformer`, which pools and cuts a text as jaxbert does.")
    if task and (units := task.settings.get("units", "words")) not in ("words", "auto"):
        advice.append(
            f"It was fine-tuned on {units.replace('_', ' ').replace('chinese', 'Chinese')}. Cut a text into those, and "
            "give them to the tokenizer as a list, with `is_split_into_words=True`."
        )
    if tokenizer.is_byte_level and not tokenizer.adds_prefix_space:
        advice.append(
            "To give words one by one (`is_split_into_words=True`), load the tokenizer with `add_prefix_space=True`. "
            "`transformers` 5 ignores that argument for ModernBERT and for a tokenizer that normalises text. There, "
            "set `tokenizer.backend_tokenizer.pre_tokenizer.add_prefix_space = True`."
        )
    if tokenizer_class(release) == GENERIC_CLASS:
        advice.append(
            "Load the tokenizer with `AutoTokenizer`. A class such as `BertTokenizer` may leave out some of its steps."
        )
    return advice


def untrained_positions(weights: Weights) -> str | None:
    """Returns a sentence about the positions that no training reached, if there are any."""
    if weights.trained_length >= (weights.network.max_positions or 0):
        return None
    return (
        f"The model takes {weights.network.max_positions} tokens, but positions past the first "
        f"{weights.trained_length} were never trained."
    )


def _length(weights: Weights) -> str:
    if weights.network.max_positions:
        return f"It takes up to {weights.network.max_positions} tokens."
    return f"It takes any length, and was trained on rows of {weights.trained_length} tokens."


def _training(run: RunFolder, step: int) -> list[str]:
    """Returns the paragraphs on how the run began, its data, its scores at `step` and its recipe."""
    manifest, config = run.manifest(), run.config()
    lines = {line["split"]: line for line in read_metrics(run.path) if line["step"] == step}
    start = _continued_from(manifest["init"]) if manifest["init"] else "Pretrained from scratch"
    if manifest.get("teacher"):
        start = f"{start if manifest['init'] else 'Trained'} under the teacher {_name(manifest['teacher']['name'])}"
    of_steps = f" of {config['train']['steps']:,}" if "task" not in config else ""
    seen = f", which saw {lines['train']['tokens']:,} tokens" if "train" in lines else ""
    scores = [
        f"| `{name}` | {value:.4f} |" for name, value in lines.get("heldout", {}).items() if isinstance(value, float)
    ]
    data, meaning = (_TASK_DATA, _TASK_SCORES) if "task" in config else (_CORPUS, _CORPUS_SCORES)
    recipe = yaml.safe_dump({name: config[name] for name in _RECIPE_SECTIONS if name in config}, sort_keys=False)
    return [
        f"{start} with jaxbert and the recipe {_name(manifest['recipe'])}. This is step {step:,}{of_steps}{seen}.",
        "## Data",
        data.format(**manifest["data"]),
        "## Held-out figures",
        "\n".join(["| Measure | Value |", "|---|---|", *scores]) if scores else "None were recorded.",
        meaning,
        "## Recipe",
        # Indented, since a user's label could end a fence.
        textwrap.indent(recipe.rstrip(), "    "),
    ]


def _continued_from(init: dict[str, Any]) -> str:
    version = "".join(f"{key} {init[key]}; " for key in ("step", "revision") if init[key])
    return f"Continued from {_name(init['name'])} ({version}its licence applies)"


def _name(name: str) -> str:
    """Formats a name as code. A path is cut to its last part, because a card is published."""
    is_hub_id_or_recipe = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?", name)
    return "`" + re.sub(r"[`\r\n]", " ", name if is_hub_id_or_recipe else Path(name).name) + "`"
