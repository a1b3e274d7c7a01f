"""Pseudo-log-likelihood beside PyTorch's, the task that is built on it, and the probes of a run."""

import json

import numpy as np
import pytest

import jaxbert
from jaxbert.training.metrics_log import read_metrics
from tests import task_files
from tests.releases import random_release, save_release, write_folder
from tests.tiny import TINY

SENTENCES = [" ".join(parts) + "." * (number % 3) for number, parts in enumerate(task_files.sentences(12, 0))]
PAIRS = [
    (good, bad, f"kind {n % 2}") for n, (good, bad) in enumerate(zip(SENTENCES[::2], SENTENCES[1::2], strict=True))
]


def in_pytorch(model, backend, mask_id, sentence):
    import torch

    ids, total = torch.tensor(backend.encode(sentence).ids), 0.0
    for column in range(1, len(ids) - 1):
        masked = ids.clone()
        masked[column] = mask_id
        total += model(masked[None]).logits[0, column].log_softmax(-1)[ids[column]].item()
    return total


@pytest.fixture
def pairs_file(tmp_path):
    return task_files.table(tmp_path / "pairs.tsv", ["sentence_good", "sentence_bad", "UID"], PAIRS)


def test_sentences_and_pairs_score_as_in_pytorch_on_any_mesh(store, tmp_path, pairs_file):
    theirs = save_release(tmp_path / "model", "RobertaForMaskedLM", store.tokenizer, max_position_embeddings=80)
    expected = np.array([in_pytorch(theirs, store.tokenizer.backend, store.tokenizer.mask_id, it) for it in SENTENCES])
    model = jaxbert.load(tmp_path / "model")
    np.testing.assert_allclose(model.pseudo_log_likelihood(SENTENCES), expected, atol=1e-3)
    is_right = expected[::2] > expected[1::2]
    assert 0 < is_right.mean() < 1
    found = jaxbert.evaluate(
        tmp_path / "model", task="minimal-pairs", dev=pairs_file, overrides="mesh.data=4 mesh.fsdp=2 train.batch_size=1"
    )
    assert found["accuracy"] == is_right.mean()
    assert found["paradigms"] == {"kind 0": is_right[::2].mean(), "kind 1": is_right[1::2].mean()}
    with pytest.raises(jaxbert.UserError, match="Shorten it"):
        model.pseudo_log_likelihood("The cat buys. " * 40)


@pytest.mark.slow
def test_bert_tiny_scores_each_sentence_as_pytorch_does():
    import transformers

    name, texts = "google/bert_uncased_L-2_H-128_A-2", [*SENTENCES, "Who should Derek hug after shocking Richard?"]
    model, theirs = jaxbert.load(name), transformers.BertForMaskedLM.from_pretrained(name).eval()
    expected = [in_pytorch(theirs, model.tokenizer, model.tokenizer.token_to_id("[MASK]"), text) for text in texts]
    np.testing.assert_allclose(model.pseudo_log_likelihood(texts), expected, atol=1e-3)


@pytest.mark.grid
@pytest.mark.parametrize("architecture", ["xlnet", "modernbert", "albert"])
def test_a_sentences_score_does_not_depend_on_its_batch(store, tmp_path, architecture):
    model = jaxbert.load(write_folder(random_release(architecture, store.tokenizer), tmp_path))
    assert model.pseudo_log_likelihood(SENTENCES)[3] == pytest.approx(
        model.pseudo_log_likelihood(SENTENCES[3]), abs=1e-3
    )


def test_a_tie_is_wrong_and_columns_are_never_guessed(bert_run, tmp_path):
    file = tmp_path / "pairs.jsonl"
    file.write_text(json.dumps({"right": "The cat buys.", "wrong": "The cat buys."}))
    with pytest.raises(jaxbert.UserError, match="no columns sentence_good and sentence_bad"):
        jaxbert.evaluate(bert_run, task="minimal-pairs", dev=file)
    found = jaxbert.evaluate(bert_run, task="minimal-pairs", dev=file, text_field=["right", "wrong"])
    assert (found["accuracy"], found["ties"], found["paradigms"]) == (0, 1, {})


@pytest.mark.grid
@pytest.mark.parametrize(
    ("task", "metric"), [("classification", "accuracy"), ("regression", "pearson"), ("tagging", "f1")]
)
def test_probes_are_logged_and_drawn_and_leave_the_run_as_it_was(store, bert_run, tmp_path, pairs_file, task, metric):
    labelled = task_files.write(tmp_path, task, 400, 0)
    probes = {
        "evaluation.minimal_pairs": str(pairs_file),
        "evaluation.probe": str(labelled),
        "evaluation.probe_task": task,
    }
    run = tmp_path / "run"
    last = jaxbert.pretrain("bert/smoke", store.path, run, TINY | {"train.steps": 12, "checkpoint.every": 4} | probes)
    log = read_metrics(run)
    assert [line["step"] for line in log if line["split"] == "probes"] == [0, 4, 8, 12]
    assert [line["loss"] for line in log if "loss" in line] == [line["loss"] for line in read_metrics(bert_run)]
    assert (
        last["probes"]["minimal_pairs_accuracy"]
        == jaxbert.evaluate(run, task="minimal-pairs", dev=pairs_file)["accuracy"]
    )
    # These labels follow from single words, so even a new encoder shows them, and a wrongly built probe would not.
    assert last["probes"][f"probe_{metric}"] > 0.5
    jaxbert.report([run], tmp_path / "report.html")
    assert f"<figcaption>probe_{metric}" in (tmp_path / "report.html").read_text("utf-8")
