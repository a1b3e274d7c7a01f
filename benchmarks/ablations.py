"""Tests the papers' claims at equal budget, and prints a row for each recipe in configs/ablations/. It resumes."""

import argparse
from pathlib import Path

import jaxbert
from jaxbert.cli.cluster import set_up_jax

_FINE_TUNED = ("sentence-task", "objective")  # whose claims are about tasks, and not about the loss
_FINE_TUNING = {
    "train.steps": 600,
    "train.buckets": 1,
    "train.seq_len": 32,
    "optimizer.learning_rate": 1e-3,
    "model.dropout": 0.1,
    "model.attention_dropout": 0.1,
}
_COLUMNS = (
    "Ablation",
    "Epochs",
    "Training `masked_loss`",
    "Held-out `masked_loss`",
    "Word frequencies",
    "Own task",
    "SST-2",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ablations", description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for every pretraining run")
    parser.add_argument("--data", required=True)
    parser.add_argument("--small-data", required=True, help="a store that the masks' runs go through many times")
    parser.add_argument("--sst2", required=True, type=Path, help="a folder with train.tsv and dev.tsv")
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--seeds", type=int, default=3, help="of fine-tuning")
    options = parser.parse_args()
    set_up_jax()
    print(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
    for recipe in (name for name in jaxbert.configs() if name.startswith("ablations/") and name.count("/") == 2):
        _, claim, arm = recipe.split("/")
        data, run = options.small_data if claim == "masks" else options.data, options.out / claim / arm
        last = jaxbert.pretrain(recipe, data, run, options.overrides)
        scores, accuracies = jaxbert.evaluate(run, data), []
        if claim in _FINE_TUNED:
            files = options.sst2 / "train.tsv", options.sst2 / "dev.tsv"
            tuned = jaxbert.finetune(run, "sst2", *files, f"{run}-sst2", _FINE_TUNING, seeds=options.seeds)
            accuracies = sorted(seed["accuracy"] for seed in tuned["runs"])
        losses = last["train"]["masked_loss"], scores["masked_loss"], scores["unigram_loss"]
        cells = [
            f"`{claim}/{arm}`",
            *(f"{value:.2f}" for value in (last["train"]["epoch"], *losses)),
            " ".join(
                f"`{name}` {last['heldout'][name]:.2f}" for name in ("pair_accuracy", "auc") if name in last["heldout"]
            ),
            ", ".join(f"{accuracy:.3f}" for accuracy in accuracies),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
