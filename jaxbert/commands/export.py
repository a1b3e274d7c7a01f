"""`jaxbert export`: writes a model to a Hugging Face folder, and can upload that to the hub."""

import dataclasses
import shutil
import tempfile
from pathlib import Path
from typing import Any

from jaxbert.config.recipes import Overrides, read_overrides
from jaxbert.errors import UserError
from jaxbert.exporting.folder import check_arguments, export_weights
from jaxbert.hub.upload import check_repository, upload
from jaxbert.runs.weights import Weights, open_weights
from jaxbert.storage import PathLike, local_path


def export(
    model: PathLike,
    out: PathLike | None = None,
    overrides: Overrides = (),
    *,
    verify: bool = False,
    push: str | None = None,
    public: bool = False,
) -> dict[str, Any]:
    """Writes a model to a new Hugging Face folder, and keeps the folder only if it gives the model's own outputs.

    Args:
        model: A run folder, RUN@STEP, RUN@best, a Hugging Face folder, a hub id or ID@REVISION.
        out: The local folder to write. It must be new or empty, and may be left out with `push`.
        overrides: `model.dropout` and `model.attention_dropout`, for those who fine-tune the export, and a
            multilabel run's `task.threshold`. Give them as "key=value" strings or as a mapping.
        verify: Also loads the folder in `transformers`, and compares it there on the run's own held-out or dev
            examples. This needs the `torch` extra.
        push: The OWNER/NAME of a new or empty repository on the hub, to which the checked folder is uploaded.
        public: Whether that repository is public. It is private otherwise.

    Returns:
        The folder (`out`), its `class` in `transformers`, the largest difference in any output after reloading
        (`reloaded_difference`) and in PyTorch (`pytorch_difference`), and how many of the run's own examples were
        compared (`verified_examples`). The last two are None without `verify`. With `push` there is also the `url`.
    """
    if push is None and (out is None or public):
        raise UserError("Give --out DIR, --push OWNER/NAME, or both. --public goes with --push.")
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "model")
        folder = draft if out is None else local_path(out)
        # These come before a download that may take minutes.
        check_arguments(folder, verify)
        if push is not None:
            check_repository(push, public)
        weights = _with_overrides(open_weights(model), overrides)
        if push is None:
            return export_weights(weights, folder, verify)
        result = export_weights(weights, draft, verify)
        url = upload(draft, push, public)
        if out is not None:  # only now, so that the same command can be run again after an upload that failed
            shutil.copytree(draft, folder, dirs_exist_ok=True)
    return result | {"out": None if out is None else str(folder), "url": url}


def _with_overrides(weights: Weights, overrides: Overrides) -> Weights:
    changes = read_overrides(overrides)
    model = changes.pop("model", {})
    if weights.task and "threshold" in weights.task.settings and changes.get("task", {}).keys() == {"threshold"}:
        head = dataclasses.replace(weights.task, settings={**weights.task.settings, **changes.pop("task")})
        weights = dataclasses.replace(weights, task=head)
    if changes or not all(key.endswith("dropout") for key in model):
        raise UserError(
            "export takes only the overrides model.dropout and model.attention_dropout, and for a multilabel run "
            "task.threshold."
        )
    return dataclasses.replace(weights, network=weights.network.parse("model", weights.network.model_dump() | model))
