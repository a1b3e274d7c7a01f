import json
import subprocess
import sys

import pytest

from jaxbert.cli.app import main
from tests import corpora
from tests.tiny import TINY, as_arguments


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["jaxbert", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        assert stop.value.code == code, output.err
        return output

    return run


def test_from_text_to_filled_masks(run, corpus, tmp_path):
    data, folder = tmp_path / "data", tmp_path / "run"
    prepared = json.loads(run("prepare", corpus, "--out", data, "--vocab-size", 130, "--json").out)
    assert prepared["documents"] == 120
    trained = run("pretrain", "roberta/smoke", *as_arguments(TINY), "--data", data, "--out", folder, "--json")
    assert json.loads(trained.out)["step"] == 4
    assert all(word in trained.err for word in ("loss", "tokens/s", "of peak", "left", "unigram_loss"))
    scores = json.loads(run("evaluate", folder, "--data", data, "mesh.data=1", "--json").out)
    assert f"{scores['masked_loss']:.4g}" in run("evaluate", f"{folder}@4", "--data", data, "mesh.data=1").out
    ((best, *_),) = json.loads(run("fill-mask", folder, "The [MASK].", "--json").out)
    assert run("fill-mask", folder, "The [MASK].").out.startswith(f"mask 1: {best['token']}")
    shown = run("inspect", "bert/smoke", "--data", data, "rows.pack=true").out
    assert "⟦[MASK]→" in shown and "pair label" in shown and "example 2" in shown


def test_configs(run):
    assert "roberta/chinese-wwm" in run("configs").out
    assert "steps: 7\n" in run("configs", "bert/base", "train.steps=7").out


def test_the_demo_runs_and_resumes(run, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxbert.workflows.demo.python_documents", lambda: map("\n".join, corpora.documents(120)))
    first = run("demo", "--out", tmp_path, *as_arguments(TINY))
    assert "word-frequency baseline" in first.out and "[MASK]" in first.out
    again = run("demo", "--out", tmp_path, *as_arguments(TINY))
    assert "already finished" in again.err and again.out == first.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["prepare", "no[bold]such.txt", "--out", "data"], "no[bold]such.txt"),
        (["pretrain", "bert/smoke", "--data", "missing", "--out", "run"], "missing is not prepared data"),
        (["evaluate", "run", "--data", "a", "--data", "b"], "more than once"),
        (["prepare", "a", "--out", "data", "--heldout", "dev/1", "dev/2"], "dev/2 would be trained on"),
        (["configs", "bert/base", "steps"], "key=value"),
        (["fill-mask", "./missing", "[MASK]"], "no run or model folder"),
    ],
)
def test_a_mistake_ends_with_code_2_and_a_message(run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    output = run(*arguments, code=2)
    assert message in output.err and not output.out
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("jaxbert.cli.app", {"jax", "numpy", "pydantic"}),
        ("jaxbert.workflows.prepare", {"jax"}),
        ("jaxbert.workflows.pretrain", {"sentencex", "rjieba", "sentencepiece", "torch", "transformers"}),
    ],
)
def test_commands_import_only_what_they_need(module, absent):
    script = f"import sys, {module}; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    assert not absent & set(imported)
