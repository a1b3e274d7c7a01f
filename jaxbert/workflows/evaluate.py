"""`jaxbert evaluate`: one yardstick for every model, whatever it was trained with."""

from typing import Any

import jax

from jaxbert.data.feed import HeldoutFeed
from jaxbert.data.layouts import RowsConfig
from jaxbert.data.masking import MaskingConfig
from jaxbert.data.store import Store
from jaxbert.errors import UserError
from jaxbert.folders import PathLike
from jaxbert.models.network import SpeedConfig
from jaxbert.objectives.base import Setup
from jaxbert.objectives.masked_lm import MaskedLMConfig
from jaxbert.runs.folder import Sections
from jaxbert.runs.weights import open_weights
from jaxbert.settings import Settings
from jaxbert.training.evaluation import Evaluator, HeldoutConfig
from jaxbert.training.mesh import Mesh, MeshConfig
from jaxbert.training.train_config import BatchConfig
from jaxbert.workflows.config_files import Overrides, merged, read_overrides
from jaxbert.workflows.run_config import check_rows_fit, parse_sections

_SECTIONS: dict[str, type[Settings]] = {
    "rows": RowsConfig,
    "masking": MaskingConfig,
    "train": BatchConfig,
    "mesh": MeshConfig,
    "speed": SpeedConfig,
    "evaluation": HeldoutConfig,
}
_SEQ_LEN = 128


def evaluate(model: PathLike, data: PathLike, overrides: Overrides = ()) -> dict[str, Any]:
    """Scores `model` on the held-out text of `data`: `loss`, `accuracy`, `masked_loss` and `unigram_loss`."""
    store, changes = Store(data), read_overrides(overrides)
    if not store.heldout:
        raise UserError(f"{store.path} has no held-out text. Prepare it again with --heldout SOURCE.")
    weights = open_weights(model)
    weights.require_tokenizer_of(store)
    if "mlm_head" not in weights.params:
        raise UserError(f"{model} has no masked-LM head to score. Use a pretrained model.")
    yardstick: Sections = {
        "rows": {"layout": "doc_sentences"},
        "train": {"seq_len": min(_SEQ_LEN, weights.trained_length)},
    }
    rows, masking, batch, mesh_config, speed, limit = parse_sections(_SECTIONS, merged(yardstick, changes)).values()
    check_rows_fit(weights.network, rows, batch.seq_len)
    weights.warn_of_untrained_positions(batch.seq_len)

    mesh = Mesh(mesh_config)
    objective = MaskedLMConfig().build(Setup(weights.network, speed, masking, store.tokenizer, store.log_frequencies()))
    shardings = mesh.shardings(jax.eval_shape(objective.init, jax.random.key(0)))
    params = jax.device_put({part: weights.params[part] for part in shardings}, shardings)
    heldout = HeldoutFeed(store, rows, batch.seq_len, limit.rows, batch.seed)
    tally = Evaluator(objective, heldout, mesh, batch.batch_size)(params)
    if not tally.counts["mlm_loss"]:
        raise UserError(f"The held-out text of {store.path} has no token that can be a target. Hold out more.")
    scores = tally.means(objective.weights)
    return {
        **{name: scores.get(name) for name in ("loss", "accuracy", "masked_loss", "unigram_loss")},
        "targets": tally.counts["mlm_loss"],
        "rows": len(heldout),
        "seq_len": batch.seq_len,
        "step": weights.step,
    }
