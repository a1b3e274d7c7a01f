"""Two processes of two devices each."""

import json
import signal

import numpy as np
import pytest

import jaxbert
from jaxbert.runs.weights import open_weights
from jaxbert.training.checkpoints import Checkpoints
from jaxbert.training.metrics_log import read_metrics
from tests import task_files
from tests.damage import flip_a_bit, largest_file
from tests.processes import wait_for
from tests.systems import UNEVEN
from tests.tiny import NO_DROPOUT, TINY, as_arguments, tiny

pytestmark = pytest.mark.cluster
SPREAD = {"mesh.data": 2, "mesh.fsdp": 2}


def losses(run, split="train"):
    return {line["step"]: line["loss"] for line in read_metrics(run) if line["split"] == split}


def pretraining(store, run, overrides, recipe="bert/smoke"):
    return ["pretrain", recipe, "--data", store.path, "--out", run, "--json", *as_arguments(overrides)]


def test_two_hosts_match_one_survive_sigterm_to_one_of_them_and_resume_on_one(store, tmp_path, processes):
    settings = TINY | NO_DROPOUT | UNEVEN | {"train.steps": 60, "checkpoint.every": 5, "evaluation.rows": 13}
    run, alone = tmp_path / "run", tmp_path / "alone"
    command = pretraining(store, run, settings | SPREAD | {"train.accumulation": 2})
    leader, other = processes.hosts(command, command)
    wait_for(lambda: len(losses(run)) >= 11, leader, other)
    with pytest.raises(jaxbert.UserError, match="Another process is writing"):
        other.send_signal(signal.SIGSTOP)  # so that the run is still going
        jaxbert.pretrain("bert/smoke", store.path, run, settings)
    other.terminate()
    other.send_signal(signal.SIGCONT)
    for host in (leader, other):
        assert not host.ends_with(143).out
    assert "tokens/s" in leader.err and "tokens/s" not in other.err
    assert 11 <= open_weights(run).step == max(losses(run)) < 60

    for folder in (run, alone):
        jaxbert.pretrain("bert/smoke", store.path, folder, settings)
    assert [line["step"] for line in read_metrics(run) if line["split"] == "train"] == list(range(1, 61))
    for split in ("train", "heldout"):
        assert losses(run, split) == pytest.approx(losses(alone, split), rel=1e-5, abs=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [("config", "train.seed is 0 on host 0 and 1 on host 1"), ("folder", "do not share a run folder")],
)
def test_hosts_that_differ_both_say_so_before_step_one(store, tmp_path, processes, change, message):
    settings, run = TINY | SPREAD, tmp_path / "run"
    odd = (run, settings | {"train.seed": 1}) if change == "config" else (tmp_path / "other", settings)
    for host in processes.hosts(pretraining(store, run, settings), pretraining(store, *odd)):
        assert message in host.ends_with(2).err and "Traceback" not in host.err
    assert not read_metrics(run)


def test_a_silent_host_ends_the_other(store, tmp_path, processes):
    command = pretraining(store, tmp_path / "run", TINY | SPREAD | {"train.steps": 10**6})
    leader, other = processes.hosts(command, command, JAXBERT_PEER_SECONDS="10")
    wait_for(lambda: losses(tmp_path / "run"), leader, other)
    other.send_signal(signal.SIGSTOP)  # as when its machine vanishes, no connection is closed
    assert leader.wait(45) not in (0, 2)  # and so sooner than by default


def test_fine_tuning_distilling_and_scoring_on_two_hosts_equal_one(bert_run, tmp_path, processes):
    train, dev = (task_files.write(tmp_path, "classification", count, count) for count in (40, 13))
    files = ["--task", "classification", "--train", train, "--dev", dev]
    short = NO_DROPOUT | {"train.epochs": 1, "train.batch_size": 8, "train.buckets": 1, "train.log_every": 1}

    def on_two(*command):
        leader, other = (host.ends_with(0) for host in processes.hosts([*command, "--json"], [*command, "--json"]))
        assert not other.out
        return json.loads(leader.out)

    on_two("finetune", bert_run, *files, "--out", tmp_path / "tuned", *as_arguments(short | SPREAD))
    jaxbert.finetune(bert_run, "classification", train, dev, tmp_path / "tuned-1", short | {"mesh.data": 1})
    assert losses(tmp_path / "tuned") == pytest.approx(losses(tmp_path / "tuned-1"), rel=1e-5, abs=1e-4)

    teacher = tmp_path / "tuned"
    found, expected = on_two("predict", teacher, dev), jaxbert.predict(teacher, dev, {"mesh.data": 1})
    np.testing.assert_allclose(*([row["score"] for row in rows] for rows in (found, expected)), atol=1e-5)

    on_two("embed", bert_run, dev, "--out", tmp_path / "vectors.npy")
    jaxbert.embed(bert_run, dev, tmp_path / "vectors-1.npy", {"mesh.data": 1})
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), np.load(tmp_path / "vectors-1.npy"), atol=1e-5)
    pairs = task_files.write(tmp_path, "regression", 13, 0)
    found = on_two("compare", bert_run, "--task", "similarity", "--dev", pairs)
    expected = jaxbert.compare(bert_run, "similarity", None, pairs, overrides={"mesh.data": 1})
    assert [row["score"] for row in found] == pytest.approx([row["score"] for row in expected], abs=0.02)

    short |= {"intermediate.epochs": 1, "augment.copies": 1, "augment.model": str(bert_run)}
    student = ["distill", "tinybert/smoke", "--teacher", teacher, *files, "--out", tmp_path / "student"]
    on_two(*student, *as_arguments(short | SPREAD))
    alone = tmp_path / "student-1", short | {"mesh.data": 1}
    jaxbert.distill("tinybert/smoke", teacher, *alone, task="classification", train=train, dev=dev)
    assert losses(tmp_path / "student") == pytest.approx(losses(tmp_path / "student-1"), rel=1e-5, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["xlnet/smoke", "electra/smoke"])
def test_memory_and_layers_split_across_hosts_with_saves_on_a_timer(store, tmp_path, processes, recipe):
    settings = tiny(recipe) | NO_DROPOUT | {"train.steps": 8, "checkpoint.keep": "null"}
    split = {"mesh.data": 1, "mesh.tensor": 4} if "electra" in recipe else SPREAD
    command = pretraining(store, tmp_path / "run", settings | split | {"checkpoint.minutes": 1e-6}, recipe)
    for host in processes.hosts(command, command):
        host.ends_with(0)
    jaxbert.pretrain(recipe, store.path, tmp_path / "alone", as_arguments(settings))
    assert losses(tmp_path / "run") == pytest.approx(losses(tmp_path / "alone"), rel=1e-5, abs=1e-4)
    assert Checkpoints(tmp_path / "run/checkpoints").steps() == [8]  # a planned save replaces those of the timer

    command = ["evaluate", tmp_path / "run", "--data", store.path, "--json"]
    leader, _ = (host.ends_with(0) for host in processes.hosts(command, command))
    assert json.loads(leader.out) == pytest.approx(jaxbert.evaluate(tmp_path / "run", store.path), abs=1e-3)


def test_two_hosts_agree_that_a_checkpoint_is_damaged_and_go_on_from_the_one_before(store, tmp_path, processes):
    run = tmp_path / "run"
    command = pretraining(store, run, TINY | SPREAD | {"checkpoint.every": 2})
    for host in processes.hosts(command, command):
        host.ends_with(0)
    unbroken = open_weights(run).fingerprint
    flip_a_bit(largest_file(run / "checkpoints/4/params/ocdbt.process_1"), np.random.default_rng(0))
    leader, _ = (host.ends_with(0) for host in processes.hosts(command, command))
    assert "4 is damaged" in leader.err and "Resuming from step 2" in leader.err
    assert open_weights(run).fingerprint == unbroken
