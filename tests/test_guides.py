"""Every `jaxbert` command in the README and the manual, page by page, shrunk to smoke size."""

import gzip
import json
import os.path
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from jaxbert.cli.app import main
from tests import corpora, task_files
from tests.releases import save_release
from tests.tiny import TINY, as_arguments

ROOT = Path(__file__).parents[1]
ONE_DEVICE = ["mesh.data=1"]
STEPS = [word for word in as_arguments(TINY) if not word.startswith("model.")] + ["checkpoint.every=2"]
NETWORK = [word for word in as_arguments(TINY) if word.startswith("model.")] + ["model.num_heads=2"]
EPOCH = [*ONE_DEVICE, "train.epochs=1", "train.buckets=1", "train.seq_len=32"]


def commands(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    return re.findall(r"^(?:jaxbert |\w+=).*", blocks.replace("\\\n", ""), re.MULTILINE)


def shrunk(words):
    """Returns the command with overrides that make it quick. They come last, so they win."""
    verb, has = words[0], set(words).__contains__
    if verb == "pretrain":
        shape = ["model.max_positions=64"] if has("--init") else [*NETWORK, "model.num_layers=1"]
        return words + STEPS + shape + (["train.steps=6"] if has("--from") else [])
    if verb == "distill":
        shape = ["model.num_layers=1", *NETWORK * ("tinybert" in words[1] and not has("--init"))]
        return words + shape + (EPOCH if has("--task") else STEPS)
    if verb == "plan":  # GPUs can be planned without a compiler
        return [*words, *NETWORK, *STEPS[:2], "model.num_layers=1"] if has("here") else [*words, "--hardware", "h100-8"]
    if verb == "compare":
        return words + ([*EPOCH, "--seeds", "1"] if has("--train") else ONE_DEVICE)
    if verb == "export" and has("--push"):  # tests/hub/test_shipping.py has a hub to push to
        return [*words[: words.index("--push")], "--out", "pushed"]
    return words + {"finetune": EPOCH, "glue": EPOCH, "evaluate": ONE_DEVICE, "predict": ONE_DEVICE}.get(verb, [])


@pytest.fixture(scope="module")
def at_hand(tmp_path_factory, corpus, store):
    """The files that the pages speak of. An existing path wins over a hub id."""
    root = tmp_path_factory.mktemp("at_hand")
    for folder in ("my-corpus", "corpus/wiki", "books"):
        (root / folder).mkdir(parents=True)
        shutil.copy(corpus, root / folder)
    (root / "more").mkdir()
    (root / "more/a.jsonl.gz").write_bytes(gzip.compress(json.dumps({"text": "The cat. A river."}).encode()))
    (root / "words.txt").write_text("lighthouses\n")
    for seed, name in enumerate(("train", "dev", "test", "new")):
        task_files.write(root, "classification", 16, seed).rename(root / f"{name}.csv")
        rows = [(document[0], number % 2) for number, document in enumerate(corpora.documents(16, seed))]
        for folder in (root / "SST-2", root / "glue/SST-2"):
            folder.mkdir(parents=True, exist_ok=True)
            task_files.table(folder / f"{name}.tsv", ["sentence", "label"], rows)
    texts = [document[0] for document in corpora.documents(24)]
    for name in ("sentences.txt", "documents.txt", "zh.txt"):
        shutil.copy(corpus, root / name)
    task_files.table(root / "blimp.tsv", ["sentence_good", "sentence_bad"], [("The cat buys.", "Buys cat the.")])
    task_files.write(root, "embedding", 60, 0).rename(root / "pairs.tsv")
    task_files.write(root, "regression", 16, 0).rename(root / "sts.tsv")
    task_files.write(root, "multilabel", 60, 0).rename(root / "tickets.csv")
    task_files.write(root, "tagging", 30, 0).rename(root / "tagged.conll")
    task_files.beir(root / "scifact", texts[:1], texts, [[1]])
    for name, kind in {
        "sentence-transformers/all-MiniLM-L6-v2": "BertModel",
        "google-bert/bert-base-uncased": "BertForMaskedLM",
        "google/bert_uncased_L-2_H-128_A-2": "BertForMaskedLM",
        "answerdotai/ModernBERT-base": "ModernBertForMaskedLM",
        "MODEL": "BertForMaskedLM",
        "distilbert/distilbert-base-uncased": "DistilBertForMaskedLM",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "DistilBertForSequenceClassification",
    }.items():
        save_release(root / name, kind, store.tokenizer)
    return root


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.guides
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(command.startswith("jaxbert") for command in commands(page))],
    ids=lambda page: page.name,
)
def test_a_pages_commands_run(page, at_hand, store, bert_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(at_hand, tmp_path / "work"))
    text = "\n".join(commands(page))
    # What earlier pages have made, unless this one makes it itself.
    for made in set(re.findall(r"(?:data|runs)/\w+", text)) - set(re.findall(r"--out (\S+)", text)):
        shutil.copytree(store.path if made.startswith("data") else bert_run, made)
    for command in commands(page):
        command = re.sub(r"@\d+", "@2" if "--from" in command else "@8", command.replace("gs://", ""))
        first, *words = shlex.split(os.path.expandvars(command.partition(" > ")[0]), comments=True)
        if first != "jaxbert":
            monkeypatch.setenv(*first.split("=", 1))
            continue
        monkeypatch.setattr(sys, "argv", ["jaxbert", *shrunk(words)])
        with pytest.raises(SystemExit) as stop:
            main()
        assert stop.value.code == 0, f"{command}\n{capsys.readouterr().err[-600:]}"
