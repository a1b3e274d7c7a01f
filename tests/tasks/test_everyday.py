"""Several labels, class weights, a dev set that is split off, the best checkpoint, and answers as a table."""

import collections
import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest

import jaxbert
from jaxbert.hub.release import TaskHead
from jaxbert.tasks.classification import Classification
from jaxbert.tasks.examples import Example, Examples, FileOptions, file_options
from jaxbert.tasks.features import TaskBatch
from jaxbert.tasks.holding_out import split_off_dev
from jaxbert.tasks.multilabel import Multilabel
from jaxbert.training.metrics_log import read_metrics
from tests import task_files
from tests.releases import random_release, write_folder

QUICK = {"mesh.data": 1, "train.buckets": 1, "optimizer.learning_rate": 1e-2, "model.dropout": 0}


@pytest.mark.parametrize(
    ("name", "contents", "fields"),
    [
        (
            "a.jsonl",
            '{"text": "x", "labels": ["joy", "fear"]}\n{"text": "y", "labels": []}\n{"text": "z", "labels": ["joy"]}',
            (),
        ),
        ("a.csv", 'text,labels\nx,"joy, fear"\ny,\nz,joy', ()),
        ("a.csv", "\ufeffTEXT;Tags\r\nx;joy|fear\r\n;\r\ny;\r\nz;joy", ()),
        ("a.tsv", "text\tlabels\nx\t['joy' 'fear']\ny\t[]\nz\t[\"joy\"]", ()),
        ("a.csv", "id,text,fear,joy\n0,x,1,1\n1,y,0,0\n2,z,0,1", ()),
        ("a.csv", "text,fear,joy,seen\nx,x,TRUE,1\ny,,FALSE,1\nz,,TRUE,0", ("text", "fear", "joy")),
        ("a.tsv", "x\tjoy,fear\t1\ny\t\t3\nz\tjoy\t2", ("1", "2")),
    ],
)
def test_every_layout_gives_the_same_labels(tmp_path, name, contents, fields):
    (tmp_path / name).write_text(contents, "utf-8", newline="")
    examples = Multilabel().read(
        tmp_path / name, file_options(fields[:1], fields[1:], "utf-8", task="multilabel"), True
    )
    task = Multilabel().fitted(examples)
    assert task.labels == ("fear", "joy") and [row.texts for row in examples.rows] == [("x",), ("y",), ("z",)]
    assert task._marks(examples).tolist() == [[1, 1], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    "cells", [[[0, 1, 1], [0, 0, 0]], [[False, True, True], [False] * 3], ["[0. 1. 1.]", "[0.0, 0.0, 0.0]"]]
)
def test_a_list_of_marks_is_read_by_position(tmp_path, cells):
    lines = [json.dumps({"text": "x", "labels": cell}) for cell in [*cells, [0, 1]]]
    (file := tmp_path / "a.jsonl").write_text("\n".join(lines))
    with pytest.raises(jaxbert.UserError, match="3: labels has 2 entries, where others mark 3"):
        Multilabel().read(file, FileOptions(), True)
    examples = Multilabel().read(file, FileOptions(skip_bad=True), True)
    assert Multilabel().fitted(examples)._marks(examples).tolist() == [[0, 1, 1], [0, 0, 0]]


def test_a_new_head_starts_at_the_labels_odds():
    train = SimpleNamespace(targets=np.float32([[1, 1], [0, 1], [0, 1], [0, 0]]))
    task = Multilabel(labels=("a", "b"), class_weights={"b": 3})
    np.testing.assert_allclose(np.exp(task.starting_bias(train)), [2 / 4, 10 / 2], rtol=1e-6)


def test_label_columns_may_differ_in_punctuation_alone(tmp_path):
    (file := tmp_path / "a.csv").write_text("text,c,c++\nx,0,1\n")
    assert Multilabel(label_columns=("c", "c++")).read(file, FileOptions(), True).rows[0].answer == ("c++",)


def test_a_stray_cell_does_not_make_a_label_vanish(tmp_path):
    (file := tmp_path / "a.csv").write_text("text,fear,joy,grief\nx,1,1,0\ny,0,0,-1\n")
    with pytest.raises(jaxbert.UserError, match="no labels are obvious, since grief has '-1' beside"):
        Multilabel().read(file, FileOptions(), True)


def test_weighted_losses_are_pytorchs():
    import torch

    logits = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    settings, weights = {"labels": ("a", "b", "c"), "class_weights": {"b": 3}}, torch.tensor([1.0, 3, 1])
    classes, marks = np.array([0, 1, 1, 2]), np.float32(logits[::-1] > 0)
    losses, theirs = torch.nn.functional, torch.tensor(logits)
    np.testing.assert_allclose(
        Classification(**settings).losses(logits, TaskBatch(None, None, None, classes, None)),
        losses.cross_entropy(theirs, torch.tensor(classes), weights, reduction="none"),
        rtol=1e-5,
    )
    assert Multilabel(**settings).losses(logits, TaskBatch(None, None, None, marks, None)).mean() == pytest.approx(
        losses.binary_cross_entropy_with_logits(theirs, torch.tensor(marks), pos_weight=weights).item(), rel=1e-5
    )
    uneven = Examples("", [Example(("x",), label) for label in "aaab"])
    assert Classification(class_weights="balanced").fitted(uneven).class_weights == {"a": 0.666667, "b": 2}


@pytest.mark.parametrize("seed", range(3))
def test_a_split_is_stratified_and_has_no_text_on_both_sides(seed):
    rng = np.random.default_rng(seed)
    labels = [*"a" * 800, *"b" * 190, *"c" * 9, "d"]
    spellings = ("text {}", "TEXT  {}")
    rows = [
        Example((spellings[n % 2].format(f"{it}{rng.integers(900)}"), f"other {n // 2}" * (n < 40)), it)
        for n, it in enumerate(labels)
    ]
    train, dev = split_off_dev(Classification(), Examples("", rows))
    sides = [{"".join(text.lower().split()) for row in side.rows for text in row.texts} for side in (train, dev)]
    assert sides[0] & sides[1] <= {""} and sorted(train.rows + dev.rows) == sorted(rows)
    sizes = collections.Counter(row.answer for row in dev.rows)
    assert 80 <= sizes["a"] <= 86 and 19 <= sizes["b"] <= 22 and 1 <= sizes["c"] <= 2 and not sizes["d"]


@pytest.mark.grid
def test_several_labels_are_learned_and_the_pipeline_gives_the_same_ones(bert_run, tmp_path):
    import transformers
    from sklearn import metrics

    train, test = (task_files.write(tmp_path, "multilabel", count, seed) for seed, count in enumerate((600, 40)))
    overrides = QUICK | {
        "train.epochs": 12,
        "optimizer.learning_rate": 3e-3,
        "task.threshold": 0.3,
        "task.class_weights": "balanced",
    }
    for _ in range(2):  # the second call resumes, with the same split and weights
        result = jaxbert.finetune(bert_run, "multilabel", train, None, tmp_path / "run", overrides)
    assert result["micro_f1"] > 0.9 and result["leaked_examples"] == 0
    rows = list(csv.DictReader(test.open()))
    found = [answer["labels"] for answer in jaxbert.predict(tmp_path / "run", test)]
    names = sorted(result["runs"][0]["classes"])
    marks = [
        [[name in row for name in names] for row in side]
        for side in ([row["labels"].split("|") for row in rows], found)
    ]
    assert jaxbert.evaluate(tmp_path / "run", dev=test)["micro_f1"] == pytest.approx(
        metrics.f1_score(*marks, average="micro")
    )
    jaxbert.export(tmp_path / "run", tmp_path / "out", verify=True)
    answers = transformers.pipeline("text-classification", str(tmp_path / "out"), top_k=None)(
        [row["text"] for row in rows]
    )
    assert [sorted(it["label"] for it in answer if it["score"] > 0.5) for answer in answers] == found
    jaxbert.export(tmp_path / "run", tmp_path / "strict", {"task.threshold": 1 - 1e-9})
    assert not any(answer["labels"] for answer in jaxbert.predict(tmp_path / "strict", test))


@pytest.mark.grid
def test_the_best_checkpoint_goes_by_the_named_metric_and_the_report_has_its_confusion(bert_run, tmp_path):
    train, dev = (task_files.write(tmp_path, "classification", 64, seed) for seed in (0, 1))
    dev.write_text(dev.read_text().replace("calm", "spare").replace("keen", "calm").replace("spare", "keen"))
    with pytest.raises(jaxbert.UserError, match="Did you mean f1"):
        jaxbert.finetune(bert_run, "classification", train, dev, tmp_path / "run", QUICK | {"task.best_by": "f1s"})
    overrides = QUICK | {"task.best_by": "loss", "train.epochs": 20}
    (best,) = jaxbert.finetune(bert_run, "classification", train, dev, tmp_path / "run", overrides)["runs"]
    heldout = [line for line in read_metrics(tmp_path / "run") if line["split"] == "heldout"]
    assert best["step"] == min(heldout, key=lambda line: line["loss"])["step"] < heldout[-1]["step"]
    truth = [row["label"] for row in csv.DictReader(dev.open())]
    counted = collections.Counter(zip(truth, (it["label"] for it in jaxbert.predict(best["model"], dev)), strict=True))
    assert {(true, chosen): n for true, row in best["confusion"].items() for chosen, n in row.items()} == counted
    jaxbert.report([tmp_path / "run"], tmp_path / "report.html")
    assert ">as keen<" in (tmp_path / "report.html").read_text("utf-8")


def test_a_table_of_answers_keeps_the_users_columns_as_text(store, tmp_path):
    head = TaskHead("SequenceClassification", ("=a", "b"), "single_label_classification")
    model = write_folder(random_release("bert", store.tokenizer, head), tmp_path / "model")
    rows = [{"text": "=1+1", "predicted_label": -3.5, "note": "@x"}, {"text": 'The "cat",\nbuys', "note": None}]
    (file := tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, rows)))
    answers = jaxbert.predict(model, file, {"mesh.data": 1}, out=tmp_path / "out.csv")
    header, *written = csv.reader((tmp_path / "out.csv").open(encoding="utf-8-sig", newline=""))
    assert header == ["text", "predicted_label", "note", "predicted_label_new", "probability_=a", "probability_b"]
    assert [row[:3] for row in written] == [["'=1+1", "-3.5", "'@x"], [rows[1]["text"], "", ""]]
    for row, answer in zip(written, answers, strict=True):
        assert row[3] == answer["label"].replace("=", "'=") and float(row[4]) + float(row[5]) == pytest.approx(
            1, abs=2e-6
        )
        assert max(map(float, row[4:])) == pytest.approx(answer["score"], abs=1e-6)
    with pytest.raises(jaxbert.UserError, match="Nothing is overwritten"):
        jaxbert.predict(model, file, out=tmp_path / "out.csv")
