"""The launcher's check takes what the commands themselves take."""

import runpy
from pathlib import Path

import pytest

import jaxbert
from tests import task_files
from tests.releases import random_release, write_folder

check = runpy.run_path(str(Path(__file__).parents[1] / "launch/check.py"))["check"]


@pytest.mark.grid
@pytest.mark.parametrize(
    ("command", "mistake"),
    [
        ("finetune model --task classification --train train.csv --out run", "train.epoch=1"),
        ("compare model --task classification --train train.csv --out run", "train.epoch=1"),
        ("compare model --task similarity --dev sts.tsv", "mesh.dat=1"),
        ("evaluate model --task similarity --dev sts.tsv", "--label-field=absent"),
        ("embed model train.csv --out vectors.npy", "mesh.dat=1"),
        ("pretrain continue --init model --new-vocabulary --data data --out run train.seq_len=32", "train.step=1"),
    ],
)
def test_a_right_command_passes_and_a_mistake_does_not(store, corpus, tmp_path, monkeypatch, command, mistake):
    monkeypatch.chdir(tmp_path)
    write_folder(random_release("bert", store.tokenizer), tmp_path / "model")
    task_files.write(tmp_path, "classification", 100, 0).rename("train.csv")
    task_files.write(tmp_path, "regression", 8, 0).rename("sts.tsv")
    if "--data" in command:
        jaxbert.prepare(corpus, "data", tokenizer="bpe", vocab_size=300)
    check(command.split(), None, None, None)
    with pytest.raises(jaxbert.UserError, match=mistake.strip("-").split("=")[mistake.startswith("-")]):
        check([*command.split(), mistake], None, None, None)
