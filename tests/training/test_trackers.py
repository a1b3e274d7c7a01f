"""Trackers get every line, and can neither hold a run up nor end it."""

import json
import struct
import subprocess
import sys
import threading

import pytest

import jaxbert
from jaxbert import ext
from jaxbert.training import metrics_log as logs
from jaxbert.training.metrics_log import metrics_log, read_metrics
from jaxbert.training.trackers import TRACKERS
from tests.stopping import pretrain_until
from tests.tiny import TINY


@pytest.fixture
def register(monkeypatch):
    """Registers trackers for one test only."""
    monkeypatch.setattr(TRACKERS, "_entries", dict(TRACKERS._entries))
    return ext.register_tracker


def tracked(folder, start=0):
    return ext.TrackedRun("runs/first", "abc123", folder, {"train": {"steps": 3}}, start)


def tensorboard_events(folder):
    """Reads the TFRecord files, in which a record is its length, a checksum, the data and another checksum."""
    from tensorboardX.proto.event_pb2 import Event

    for file in sorted((folder / "tensorboard").iterdir()):
        data = file.read_bytes()
        while data:
            (size,) = struct.unpack_from("<Q", data)
            yield Event.FromString(data[12 : 12 + size])
            data = data[16 + size :]


def test_tensorboard_shows_every_value_of_the_log(bert_run):
    found = {(e.step, value.tag): value.simple_value for e in tensorboard_events(bert_run) for value in e.summary.value}
    expected = {
        (line["step"], f"{line['split']}/{name}"): value
        for line in read_metrics(bert_run)
        for name, value in line.items()
        if name not in ("step", "split")
    }
    assert len(expected) > 100 and found == pytest.approx(expected, rel=1e-6)


def test_tensorboard_is_told_to_forget_the_steps_that_are_trained_again(tmp_path):
    with metrics_log(tracked(tmp_path, start=8), ["tensorboard"]):
        pass
    assert [e.step for e in tensorboard_events(tmp_path) if e.session_log.status == e.session_log.START] == [9]


@pytest.mark.grid
def test_a_plugins_tracker_can_be_added_on_a_resume_and_is_not_needed_later(store, tmp_path, register, monkeypatch):
    runs, lines = [], []

    class Collecting(ext.Tracker):
        def log(self, step, split, values):
            lines.append({"step": step, "split": split, **values})

        def close(self):
            runs.append(self.run)

    arguments = "bert/smoke", store.path, tmp_path / "run"
    settings = TINY | {"train.steps": 12, "checkpoint.every": 4}
    with pytest.raises(jaxbert.UserError, match=r"Unknown train\.trackers=collecting"):
        jaxbert.pretrain(*arguments, settings | {"train.trackers": "collecting"})
    assert not (tmp_path / "run").exists()

    pretrain_until(6, *arguments, settings)
    register("collecting", Collecting)
    jaxbert.pretrain(*arguments, settings | {"train.trackers": "tensorboard,collecting"})
    assert lines == [line for line in read_metrics(tmp_path / "run") if line["step"] > 4] != []
    assert [(run.start, run.config["train"]["steps"]) for run in runs] == [(4, 12)]

    del TRACKERS._entries["collecting"]
    jaxbert.load(tmp_path / "run")
    assert jaxbert.pretrain(*arguments, settings)["step"] == 12


def test_a_tracker_that_fails_or_hangs_only_misses_lines(tmp_path, register, monkeypatch, capsys):
    released = threading.Event()

    class Failing(ext.Tracker):
        def log(self, step, split, values):
            if step % 2:
                raise ConnectionError("the server is down")

    class Hanging(ext.Tracker):
        def log(self, step, split, values):
            released.wait()

    register("failing", Failing)
    register("hanging", Hanging)
    monkeypatch.setattr(logs, "_CLOSING_SECONDS", 1.0)
    with metrics_log(tracked(tmp_path), ["hanging", "failing"]) as log:
        for step in range(1, 51):
            log.write(step, "train", {"loss": 1.0})
    released.set()
    assert [line["step"] for line in read_metrics(tmp_path)] == list(range(1, 51))
    said = capsys.readouterr().err
    assert said.count("the server is down") == 1
    assert "failing missed 25 of 50 lines" in said and "hanging missed 50 of 50 lines" in said


def wandb_records(file):
    """Reads a W&B file: a 7-byte header, and then records, each after a checksum, its length and its type."""
    from wandb.proto.wandb_internal_pb2 import Record

    data = file.read_bytes()[7:]
    while data:
        _, size, kind = struct.unpack_from("<IHB", data)
        assert kind == 1  # a whole record, as every one is in a file of under 32 KiB
        yield Record.FromString(data[7 : 7 + size])
        data = data[7 + size :]


@pytest.mark.grid
def test_weights_and_biases_gets_the_config_and_the_repeated_steps_of_one_run(tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    try:
        for start, steps in ((0, [1, 2]), (1, [2, 3])):
            (folder := tmp_path / f"from-{start}").mkdir()
            with metrics_log(tracked(folder, start), ["wandb"]) as log:
                for step in steps:
                    log.write(step, "train", {"loss": 1 / step})
            (file,) = folder.glob("wandb/offline-run-*/*.wandb")
            records = list(wandb_records(file))
            run = next(record.run for record in records if record.HasField("run"))
            assert (run.run_id, run.display_name, run.project) == ("abc123", "runs/first", "jaxbert")
            assert {item.key: json.loads(item.value_json) for item in run.config.update}["train"] == {"steps": 3}
            rows = [
                {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
                for record in records
                if record.HasField("history")
            ]
            assert [(row["step"], row["train/loss"]) for row in rows] == [(step, 1 / step) for step in steps]
    finally:
        wandb.teardown()


@pytest.mark.grid
def test_tensorboard_does_not_import_pytorch_but_leaves_it_importable():
    """Importing it beside a GPU's first step crashes cuDNN."""
    program = (
        "import importlib.util, sys; from jaxbert.training.trackers import check_trackers\n"
        "check_trackers(['tensorboard'])\n"
        "assert 'tensorboardX' in sys.modules and 'torch' not in sys.modules and importlib.util.find_spec('torch')"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
