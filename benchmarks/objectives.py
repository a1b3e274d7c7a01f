"""Checks that every objective teaches: each `laptop` recipe, beside its own untrained start, tags from 300 sentences.

python -m benchmarks.objectives DATA TRAIN.conllu.gz DEV.conllu.gz OUT [SYSTEM]...
"""

import gzip
import json
import sys
from pathlib import Path

import jaxbert
from jaxbert.cli.cluster import set_up_jax

SYSTEMS = ("bert", "roberta", "albert", "electra", "xlnet", "modernbert")
SENTENCES = 300
FINE_TUNING = {"train.buckets": 1, "checkpoint.every": 100}  # so only the last step is scored, and none chosen on dev


def few_sentences(treebank: Path, out: Path) -> Path:
    """Writes evenly spaced sentences of a compressed CoNLL-U file to `out`."""
    sentences = gzip.decompress(treebank.read_bytes()).decode().strip().split("\n\n")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text("\n\n".join(sentences[:: len(sentences) // SENTENCES][:SENTENCES]) + "\n\n", "utf-8")
    return out


def main(data: str, train: str, dev: str, out: str, *systems: str) -> None:
    set_up_jax()
    few = few_sentences(Path(train), Path(out, "few.conllu"))
    for system in systems or SYSTEMS:
        run = Path(out, system)
        heldout = jaxbert.pretrain(f"{system}/laptop", data, run)["heldout"]
        rows = jaxbert.compare(run, "tagging", few, dev, Path(out, "tagging"), FINE_TUNING)
        found = {row["model"]: [round(seed["accuracy"], 3) for seed in row["details"]["runs"]] for row in rows}
        found["gain_interval"] = rows[0]["gain_interval"]
        print(json.dumps({"system": system, "heldout": heldout} | found), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
