"""`jaxbert evaluate`: one measure for every model, whatever it was trained with."""

import math
from collections.abc import Sequence
from typing import Any

from jaxbert.commands.predict import evaluate_task
from jaxbert.commands.yardsticks import evaluate_on, read_yardstick
from jaxbert.config.pretraining_config import check_rows_fit
from jaxbert.config.recipes import Overrides, merged, read_overrides
from jaxbert.config.sections import parse_sections
from jaxbert.data.feed import heldout_feed
from jaxbert.data.layouts import RowsConfig
from jaxbert.data.masking import MaskingConfig
from jaxbert.data.mixture import DataArgument, open_data
from jaxbert.data.store import Data
from jaxbert.errors import UserError
from jaxbert.hardware import hosts
from jaxbert.hardware.mesh import Mesh, MeshConfig
from jaxbert.layers.network import SpeedConfig
from jaxbert.objectives import OBJECTIVES
from jaxbert.objectives.base import ObjectiveConfig, Setup
from jaxbert.runs.run_folder import Sections
from jaxbert.runs.weights import Weights, open_weights
from jaxbert.settings import Settings
from jaxbert.storage import PathLike
from jaxbert.tasks.examples import file_options
from jaxbert.text.readers.sources import find_table
from jaxbert.text.readers.tfds import DEV
from jaxbert.training.evaluation import Evaluator, HeldoutConfig
from jaxbert.training.train_config import BatchConfig

_SECTIONS: dict[str, type[Settings]] = {
    "rows": RowsConfig,
    "masking": MaskingConfig,
    "train": BatchConfig,
    "mesh": MeshConfig,
    "speed": SpeedConfig,
    "evaluation": HeldoutConfig,
}
_SEQ_LEN = 128


def evaluate(
    model: PathLike,
    data: DataArgument | None = None,
    overrides: Overrides = (),
    *,
    task: str | None = None,
    dev: PathLike | None = None,
    text_field: str | Sequence[str] = (),
    label_field: str | Sequence[str] | None = None,
    encoding: str = "utf-8",
    skip_bad: bool = False,
) -> dict[str, Any]:
    """Scores a pretrained model on the held-out text of `data`, or a fine-tuned one on the labelled file `dev`.

    Args:
        model: A run folder, RUN@STEP, RUN@best, a Hugging Face folder or a hub id.
        data: A folder that `prepare` wrote with the model's tokenizer, or several.
        overrides: Changes to the config, as "key=value" strings or as a mapping.
        task: The task to score, if it is not the one that the model was fine-tuned for.
        dev: Labelled examples.
        text_field: The name of the text's column, or two names for a pair, if they are not obvious.
        label_field: The name of the label's column, if it is not obvious.
        encoding: The encoding of the file.
        skip_bad: Whether to leave out and count the rows that cannot be read, instead of stopping at the first.

    Returns:
        For `data`: `loss`, `accuracy`, `masked_loss` and `unigram_loss`. For `dev`: `lost_share`, `tokens_per_word`,
        the number of `examples`, the task's metrics, and the counts of whatever was cut or left out.
    """
    hosts.join()
    if data is not None and not (dev or task or text_field or label_field):
        store = open_data(data)
        if not store.heldout:
            raise UserError(f"{store.path} has no held-out text. Prepare it again with --heldout SOURCE.")
        return score_heldout_text(open_weights(model), store, overrides)
    if data is not None or dev is None:
        raise UserError("Give --data DATA to score a pretrained model, or --task TASK --dev FILE for a fine-tuned one.")
    options = file_options(text_field, label_field, encoding, skip_bad, task)
    weights = open_weights(model)
    if yardstick := read_yardstick(task, dev, options, overrides, weights):
        return evaluate_on(weights, yardstick, overrides)
    return evaluate_task(weights, task, find_table(dev, DEV), options, overrides)


def evaluation_settings(weights: Weights, overrides: Overrides) -> dict[str, Any]:
    """Returns the validated config sections for scoring a model on held-out text."""
    recipe = _scoring_objective(weights)
    defaults: Sections = {name: dict(section) for name, section in (recipe.evaluation_settings or {}).items()}
    defaults["train"] = {"seq_len": min(_SEQ_LEN, weights.trained_length)}
    return parse_sections(_SECTIONS, merged(defaults, read_overrides(overrides)))


def score_heldout_text(weights: Weights, store: Data, overrides: Overrides) -> dict[str, Any]:
    """Returns a model's scores on a store's held-out text, with the same masks for every model."""
    changes = read_overrides(overrides)
    weights.require_tokenizer_of(store)
    recipe = _scoring_objective(weights)
    rows, masking, batch, mesh_config, speed, limit = evaluation_settings(weights, overrides).values()
    recipe.check_settings(weights.network, rows, masking)
    if rows.bidirectional:
        raise UserError("Held-out strips are read forwards only. Leave rows.bidirectional out.")
    check_rows_fit(weights.network, recipe, rows, batch.seq_len)
    weights.warn_of_untrained_positions(batch.seq_len)

    hosts.require_alike(lambda: {"the model": weights.fingerprint, "the data": store.fingerprint, **changes})
    mesh = Mesh(mesh_config)
    objective = recipe.build(Setup(weights.network, speed, masking, store.tokenizer, store.log_frequencies()))
    params = mesh.put_params(objective.init, weights.params)
    heldout = heldout_feed(store, rows, batch.seq_len, limit.rows, batch.batch_size, batch.seed)
    tally = Evaluator(objective, mesh)(params, heldout)
    if not (targets := tally.counts[objective.token_loss]):
        raise UserError(f"The held-out text of {store.path} has no token that can be a target. Hold out more.")
    scores = objective.metrics(tally)
    if not math.isfinite(scores["loss"]):
        raise UserError(
            f"The loss of {weights.name} is not finite, so its weights are broken. Use an earlier checkpoint."
        )
    scores["loss"] = scores.pop(objective.token_loss)
    common = {name: scores.get(name) for name in ("loss", "accuracy", "masked_loss", "unigram_loss")}
    return common | scores | {"targets": targets, "rows": heldout.count, "seq_len": batch.seq_len, "step": weights.step}


def _scoring_objective(weights: Weights) -> ObjectiveConfig:
    """Returns the first objective that scores models and that this model has the parts for."""
    for kind in OBJECTIVES.values():
        if kind.evaluation_settings is not None and weights.params.keys() >= set(kind.parts):
            return kind.parse("objective", {})
    raise UserError(f"{weights.name} has no masked-LM head or generator to score. Use a pretrained model.")
