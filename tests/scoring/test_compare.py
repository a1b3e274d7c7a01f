"""The table of `compare`, its untrained control, and its intervals."""

import jax
import numpy as np
import pytest

import jaxbert
from jaxbert.cli import show
from jaxbert.commands.compare import contenders
from jaxbert.runs.untrained import untrained
from jaxbert.runs.weights import open_weights
from jaxbert.scoring.intervals import Estimate
from tests import task_files
from tests.building import Built
from tests.releases import save_release


def estimate(by_seed):
    return Estimate.of([lambda numbers, row=row: row[numbers].mean() for row in by_seed], len(by_seed[0]))


def test_an_interval_over_seeds_alone_is_students():
    low, high = estimate(np.array([[0.7], [0.8], [0.9]]) * np.ones(80)).interval()
    assert (low, high) == pytest.approx((0.8 - 4.303 * 0.1 / 3**0.5, 0.8 + 4.303 * 0.1 / 3**0.5), abs=1e-4)


def test_intervals_cover_the_truth_19_times_in_20_and_a_gain_is_paired():
    rng = np.random.default_rng(0)
    intervals = [estimate([rng.random(400) < 0.7]).interval() for _ in range(200)]
    assert 0.9 < np.mean([low < 0.7 < high for low, high in intervals]) < 0.99
    scores = rng.random(400)
    assert estimate([scores + 0.01]).minus(estimate([scores])).interval() == pytest.approx([0.01, 0.01])


def test_the_control_is_the_runs_own_start(store, bert_run):
    start = Built(store, "bert/smoke").step.initial_state(seed=0).params["encoder"]
    jax.tree.map(
        lambda *pair: np.testing.assert_allclose(*pair, atol=1e-7),
        untrained(open_weights(bert_run)).params["encoder"],
        start,
    )


def test_networks_that_differ_only_in_dropout_share_neither_a_control_nor_its_folder(store, tmp_path):
    models = [tmp_path / "a/model", tmp_path / "b/model"]
    for model, rate in zip(models, (0.0, 0.1), strict=True):
        save_release(model, "BertModel", store.tokenizer, hidden_dropout_prob=rate)
    first, control, second, other = contenders(models)
    assert control.weights.fingerprint == other.weights.fingerprint
    assert (first.controls, second.controls) == ((control.label,), (other.label,))
    assert control.folder(tmp_path) != other.folder(tmp_path)


@pytest.mark.grid
def test_checkpoints_share_their_controls_and_the_same_call_resumes(bert_run, tmp_path, capsys):
    train = task_files.write(tmp_path, "classification", 200, 0)
    arguments = [f"{bert_run}@8", bert_run], "classification", train, None, tmp_path / "out"
    overrides = {"mesh.data": 1, "train.epochs": 2, "train.buckets": 1, "optimizer.learning_rate": 3e-3}
    rows = jaxbert.compare(*arguments, overrides, seeds=2)
    models, control = rows[:2], max(rows[2:], key=lambda row: row["score"])
    assert [row["untrained"] for row in rows] == [False, False, True, True]
    assert rows[3]["model"] == f"{bert_run}, plain random weights"
    for row in rows:
        assert row["score"] == pytest.approx(np.mean([run["accuracy"] for run in row["details"]["runs"]]))
        assert row["interval"][0] <= row["score"] <= row["interval"][1]
    assert [row["gain"] for row in models] == pytest.approx([row["score"] - control["score"] for row in models])
    capsys.readouterr()
    assert jaxbert.compare(*arguments, overrides, seeds=2) == rows
    show.comparison(rows)
    printed = capsys.readouterr()
    assert printed.err.count("has already finished") == 8 and f"{bert_run}, untrained" in printed.out
