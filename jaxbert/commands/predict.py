"""`jaxbert predict` and `jaxbert evaluate --task`: a fine-tuned model on a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxbert import console
from jaxbert.config.recipes import Overrides, merged, read_overrides
from jaxbert.config.sections import parse_sections
from jaxbert.hardware import hosts
from jaxbert.hardware.mesh import Mesh, MeshConfig
from jaxbert.layers.network import SpeedConfig
from jaxbert.runs.task_model import predictor_for, task_of, usual_length
from jaxbert.runs.weights import Weights, open_weights
from jaxbert.settings import Settings
from jaxbert.storage import PathLike
from jaxbert.tasks.answer_table import new_table, write_table
from jaxbert.tasks.base import Prediction, Task
from jaxbert.tasks.examples import Examples, FileOptions, file_options
from jaxbert.tasks.report import report_lost_text
from jaxbert.text.readers.sources import find_table
from jaxbert.text.readers.tfds import DEV
from jaxbert.training.train_config import BatchConfig


def predict(
    model: PathLike,
    file: PathLike,
    overrides: Overrides = (),
    *,
    text_field: str | Sequence[str] = (),
    encoding: str = "utf-8",
    skip_bad: bool = False,
    out: PathLike | None = None,
) -> list[Prediction]:
    """Runs a fine-tuned model on a file.

    Args:
        model: A run folder, RUN@STEP, RUN@best, a Hugging Face folder or a hub id.
        file: The examples, in any layout that the task reads. They need no labels.
        overrides: Changes to `task`, `train.batch_size`, `train.seq_len`, `mesh` or `speed`.
        text_field: The name of the text's column, or two names for a pair, if they are not obvious.
        encoding: The encoding of the file.
        skip_bad: Whether to leave out and count the rows that cannot be read, instead of stopping at the first.
        out: A new .csv or .tsv file to write, with the file's own columns, the prediction and each class's probability.

    Returns:
        A prediction for each example, in order, with its `row` in the file and any columns that identify it.
    """
    hosts.join()
    table = None if out is None else hosts.from_leader(lambda: str(new_table(out)))
    weights, options = open_weights(model), file_options(text_field, None, encoding, skip_bad)
    task, batch, mesh, speed = task_settings(weights, None, overrides)
    examples = task.read(find_table(file, DEV), options, labelled=False)
    report_lost_text(task, weights.tokenizer, examples)
    require_alike(weights, examples, overrides)
    predictor = predictor_for(weights, task, batch, Mesh(mesh), speed)
    data = predictor.encoded(examples)
    predictions = task.decode(examples, data.features, logits := predictor.logits(data))
    if table:
        hosts.from_leader(lambda: write_table(Path(table), task, examples, predictions, logits))
    return [{"row": row.number, **row.ids, **found} for row, found in zip(examples.rows, predictions, strict=True)]


def evaluate_task(
    weights: Weights, name: str | None, dev: Path, options: FileOptions, overrides: Overrides
) -> dict[str, Any]:
    """Returns a fine-tuned model's scores on a labelled file. `name` may choose another task for its head."""
    task, batch, mesh, speed = task_settings(weights, name, overrides)
    examples = task.read(dev, options, labelled=True)
    if weights.task and not weights.task.settings:
        task = task.adopted(examples)
    lost_text = report_lost_text(task, weights.tokenizer, examples)
    require_alike(weights, examples, overrides)
    predictions, counts = predictor_for(weights, task, batch, Mesh(mesh), speed)(examples)
    scores = task.score(examples, predictions)
    for warning in task.warnings(scores):
        console.warn(warning)
    scores |= task.details(examples, predictions)
    return lost_text | {"task": task.name, "examples": len(examples.rows), **scores, **counts, "step": weights.step}


def require_alike(weights: Weights, examples: Examples, overrides: Overrides) -> None:
    """Raises a UserError unless every host has the same model, examples and overrides."""
    hosts.require_alike(
        lambda: {"the model": weights.fingerprint, "the data": examples.fingerprint(), **read_overrides(overrides)}
    )


def task_settings(
    weights: Weights, name: str | None, overrides: Overrides
) -> tuple[Task, BatchConfig, MeshConfig, SpeedConfig]:
    """Returns the validated `task`, `train`, `mesh` and `speed` sections for running a fine-tuned model."""
    task = task_of(weights, name)
    classes: dict[str, type[Settings]] = {
        "task": type(task),
        "train": BatchConfig,
        "mesh": MeshConfig,
        "speed": SpeedConfig,
    }
    defaults = {"task": task.model_dump(), "train": {"seq_len": usual_length(weights, task)}}
    settings = parse_sections(classes, merged(defaults, read_overrides(overrides)))
    weights.network.check_length(settings["train"].seq_len)
    weights.warn_of_untrained_positions(settings["train"].seq_len)
    return settings["task"], settings["train"], settings["mesh"], settings["speed"]
