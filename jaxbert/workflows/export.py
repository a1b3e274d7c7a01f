"""`jaxbert export`: a Hugging Face folder, kept only if it passes its own check."""

import importlib.util
import tempfile
from pathlib import Path
from typing import Any

from jaxbert import console
from jaxbert.errors import UserError
from jaxbert.folders import PathLike, is_vacant, local_path, write_whole
from jaxbert.hub.writing import write_release
from jaxbert.runs.export_check import check_reloaded, run_probes
from jaxbert.runs.model_card import model_card, untrained_positions
from jaxbert.runs.weights import open_weights


def export(model: PathLike, out: PathLike, *, verify: bool = False) -> dict[str, Any]:
    """Writes `model` to the new folder `out`, reloads it, and compares token ids and outputs.

    With `verify` it compares through PyTorch too. Returns the class and the largest differences.
    """
    folder = local_path(out)
    if not is_vacant(folder):
        raise UserError(f"{folder} is not empty, and nothing is overwritten. Choose another --out.")
    if verify and not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise UserError("--verify needs PyTorch: pip install torch transformers. Or leave it out: JAX still checks.")
    weights = open_weights(model)
    expected = run_probes(weights)

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder if folder.exists() else folder.parent) as name:
        draft = Path(name)
        class_name = write_release(weights, draft)
        write_whole(draft / "README.md", model_card(weights, class_name))
        result = {
            "class": class_name,
            "reloaded_difference": check_reloaded(draft, expected),
            "pytorch_difference": None,
        }
        if verify:
            from jaxbert.runs.pytorch_check import check_in_pytorch

            result["pytorch_difference"] = check_in_pytorch(draft, class_name, weights, expected)
        folder.mkdir(exist_ok=True)
        # Nothing loads without config.json, so it goes last.
        for file in sorted(draft.iterdir(), key=lambda file: file.name == "config.json"):
            file.rename(folder / file.name)
    if note := untrained_positions(weights):
        console.warn(note)
    return {"out": str(folder), **result}
