"""Reads and writes the files with which sentence-transformers makes one vector of an encoder's states."""

from pathlib import Path
from typing import Any

from jaxbert.hub.download import ModelFiles
from jaxbert.hub.release import Embedder, Release
from jaxbert.storage import read_json, write_json

# Each pooling's name since version 5.4 of the library, and its switch before that. Every version reads the switches.
_POOLINGS = {
    "cls": ("cls", "pooling_mode_cls_token"),
    "mean": ("mean", "pooling_mode_mean_tokens"),
    "max": ("max", "pooling_mode_max_tokens"),
    "last": ("lasttoken", "pooling_mode_lasttoken"),
}
_FOLDERS = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
_MODEL_SETTINGS = "config_sentence_transformers.json"


def read_embedder(files: ModelFiles, longest_input: int) -> Embedder | None:
    """Returns how a sentence-transformers folder embeds a text, or None for any other folder."""
    modules = _settings(files.root / "modules.json") or []
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if "Pooling" not in kinds:
        return None
    pooling = _settings(files.root / modules[kinds.index("Pooling")]["path"] / "config.json")
    encoder, model = _settings(files.folder / "sentence_bert_config.json"), _settings(files.root / _MODEL_SETTINGS)
    modes = pooling.get("pooling_mode") or [key for key in pooling if key.startswith("pooling_mode_") and pooling[key]]
    modes = [modes] if isinstance(modes, str) else modes or ["mean"]
    known = [name for name, spellings in _POOLINGS.items() if len(modes) == 1 and modes[0] in spellings]
    prompts, similarity = model.get("prompts") or {}, model.get("similarity_fn_name") or "cosine"
    default = prompts.get(model.get("default_prompt_name"), "")
    problems = {
        f"the modules {', '.join(kinds)}": kinds not in (list(_FOLDERS), list(_FOLDERS)[:2]),
        f"the pooling {' and '.join(modes)}": not known,
        "a pooling that leaves the prompt out": any(prompts.values()) and not pooling.get("include_prompt", True),
        f"the similarity {similarity}": similarity not in ("cosine", "dot"),
    }
    length = encoder.get("max_seq_length") or _settings(files.folder / "tokenizer_config.json").get("model_max_length")
    return Embedder(
        seq_len=int(min(length or longest_input, longest_input)),
        pooling=known[0] if known else "mean",
        normalise="Normalize" in kinds,
        lowercase=bool(encoder.get("do_lower_case")),
        similarity=similarity,
        prompt=default,
        query_prompt=prompts.get("query", default),
        document_prompt=next((prompts[name] for name in ("document", "passage", "corpus") if name in prompts), default),
        unsupported=next((problem for problem, is_so in problems.items() if is_so), None),
    )


def write_embedder(release: Release, folder: Path) -> None:
    """Adds the files with which sentence-transformers loads an exported encoder as one of its own."""
    embedder = release.embedder
    assert embedder
    modules = [
        {"idx": number, "name": str(number), "path": _FOLDERS[kind], "type": f"sentence_transformers.models.{kind}"}
        for number, kind in enumerate(list(_FOLDERS)[: 2 + embedder.normalise])
    ]
    switches = {switch: name == embedder.pooling for name, (_, switch) in _POOLINGS.items()}
    prompts = {"query": embedder.query_prompt, "document": embedder.document_prompt}
    files: dict[str, Any] = {
        "modules.json": modules,
        "sentence_bert_config.json": {"max_seq_length": embedder.seq_len, "do_lower_case": embedder.lowercase},
        "1_Pooling/config.json": {"word_embedding_dimension": release.network.hidden_size} | switches,
        _MODEL_SETTINGS: {
            "prompts": prompts | ({"default": embedder.prompt} if embedder.prompt else {}),
            "default_prompt_name": "default" if embedder.prompt else None,
            "similarity_fn_name": embedder.similarity,
        },
    }
    (folder / _FOLDERS["Pooling"]).mkdir()
    for name, contents in files.items():
        write_json(folder / name, contents)


def _settings(file: Path) -> Any:
    return read_json(file) if file.is_file() else {}
