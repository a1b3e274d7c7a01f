"""Prints one JSON line for each result as it ends. Run it on a quiet machine."""

import argparse
import json
import os
import tempfile
from pathlib import Path

from benchmarks import finetuning, loader, preparing, training

PARTS = ("training", "loader", "prepare")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--training", nargs="+", choices=training.COMPARISONS, default=list(training.COMPARISONS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--text", type=Path, help="a corpus file for `prepare`, in place of generated text")
    parser.add_argument("--sst2", type=Path, help="a folder with SST-2; times fine-tuning, and nothing else")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["JAXBERT_CACHE"] = str(scratch / "cache")
        parts = {
            "training": training.run(scratch, options.training, options.rounds),
            "finetuning": finetuning.run(options.sst2, options.rounds),
            "loader": loader.run(scratch),
            "prepare": preparing.run(scratch, options.text, options.rounds),
        }
        for part in ["finetuning"] if options.sst2 else [options.only] if options.only else PARTS:
            for result in parts[part]:
                print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
