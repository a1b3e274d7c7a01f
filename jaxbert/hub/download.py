"""Fetches only the files of a hub model that are needed."""

from pathlib import Path
from typing import Any

from jaxbert.errors import UserError

TOKENIZER_FILES = [
    "config.json",
    "modules.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
]
WEIGHT_FILES = ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"]
_SUBFOLDERS = ("", "0_*/", "generator/")


def model_folder(folder: Path) -> Path:
    """Older sentence-transformers releases keep the model in a subfolder such as 0_Transformer."""
    if (folder / "modules.json").is_file():
        return min((config.parent for config in folder.glob("0_*/config.json")), default=folder)
    return folder


def download(hub_id: str, files: list[str]) -> Path:
    import huggingface_hub.utils

    class _OnlyWhenSlow(huggingface_hub.utils.tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": 2})

    patterns = [folder + name for folder in _SUBFOLDERS for name in files]
    try:
        return Path(huggingface_hub.snapshot_download(hub_id, allow_patterns=patterns, tqdm_class=_OnlyWhenSlow))
    except Exception as error:  # the hub client and its HTTP library have no common base
        raise UserError(
            f"{hub_id} is not a folder here, and could not be fetched from the Hugging Face hub: "
            f"{str(error).strip().splitlines()[0]}\nCheck the name; for a private model, set HF_TOKEN."
        ) from None
