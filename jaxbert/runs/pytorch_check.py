"""`export --verify`: the only module that imports PyTorch."""

from pathlib import Path

import numpy as np
import torch
import transformers

from jaxbert.errors import UserError
from jaxbert.hub.release import Release
from jaxbert.runs.export_check import Outputs, compare, probes, scored_columns


def check_in_pytorch(folder: Path, class_name: str, release: Release, expected: Outputs) -> float:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    rows = [tokenizer(*probe, truncation=True, padding="max_length") for probe in probes(release)]
    inputs = {name: torch.tensor([row[name] for row in rows]) for name in rows[0]}

    model, loading = getattr(transformers, class_name).from_pretrained(folder, output_loading_info=True)
    # Whether a class has a pooler need not agree with the release that was imported.
    if wrong := [key for key in (*loading["missing_keys"], *loading["unexpected_keys"]) if "pooler." not in key]:
        raise UserError(
            f"The export was not kept: in {class_name} these are missing or unexpected: {', '.join(wrong)}."
        )
    with torch.no_grad():
        output = model.eval()(**inputs, output_hidden_states=True)

    is_real = inputs["attention_mask"].numpy()
    values = {"hidden states": output.hidden_states[-1].numpy() * is_real[..., None]}
    if class_name.endswith(("ForMaskedLM", "ForPreTraining")):
        columns = scored_columns(is_real.shape[1])
        values["logits"] = output[0].numpy()[:, columns] * is_real[:, columns, None]
    if "seq_relationship_logits" in output:
        values["pair logits"] = output.seq_relationship_logits.numpy()
    segments = np.asarray(inputs.get("token_type_ids", np.zeros_like(is_real)))
    return compare(expected, Outputs(inputs["input_ids"].numpy(), segments, is_real, values), "in PyTorch")
