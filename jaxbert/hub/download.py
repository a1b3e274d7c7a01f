"""Fetches only the files of a hub model that are needed."""

from pathlib import Path

from jaxbert.errors import UserError

TOKENIZER_FILES = [
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
]


def download(hub_id: str, files: list[str]) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.snapshot_download(hub_id, allow_patterns=files))
    except Exception as error:  # the hub client and its HTTP library have no common base
        raise UserError(
            f"{hub_id} is not a folder here, and could not be fetched from the Hugging Face hub: "
            f"{str(error).strip().splitlines()[0]}\nCheck the name; for a private model, set HF_TOKEN."
        ) from None
