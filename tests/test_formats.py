"""Folders that a release wrote, which every later one must open. Never write them anew: add others beside them."""

import json
import shutil
from pathlib import Path

import pytest

import jaxbert
from jaxbert.config import recipes
from jaxbert.training.metrics_log import read_metrics
from tests.tiny import TINY

FIXTURES = sorted(Path(__file__).with_name("fixtures").glob("format-*"))
ONE_DEVICE = {"mesh.data": 1}


@pytest.mark.grid
@pytest.mark.parametrize("name", ["branch", "modernbert", "classifier", "tagger"])
def test_an_unfinished_run_of_the_first_release_resumes_by_the_same_command(name, tmp_path, monkeypatch):
    """Each would begin otherwise today: with a warmup, another rate, a pair and two classes, or other tokens."""
    fixtures = Path(__file__).with_name("fixtures")
    shutil.copytree(fixtures / "format-1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(shutil.copytree(fixtures / "unfinished-1", tmp_path, dirs_exist_ok=True))
    command, arguments, options, losses = json.loads(Path("expected.json").read_text())[name].values()
    for _ in range(2):  # the second start reads what the first has recorded
        getattr(jaxbert, command)(*arguments, **options)
    assert [line["loss"] for line in read_metrics(Path(name))] == pytest.approx(losses, abs=1e-4)


@pytest.mark.grid
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_released_store_and_run_score_predict_resume_and_export_as_they_did(fixture, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(fixture, tmp_path / "copy"))
    expected = json.loads(Path("expected.json").read_text())
    scores = jaxbert.evaluate("run@best", "data", ONE_DEVICE)
    assert {name: scores[name] for name in expected["scores"]} == pytest.approx(expected["scores"], abs=1e-4)
    assert jaxbert.load("task").predict("The cat buys.")["score"] == pytest.approx(expected["task_score"], abs=1e-4)
    # The run stopped halfway. The rest needs the same rows, masks and optimizer state.
    jaxbert.pretrain("run/config.yaml", "data", "run")
    assert [line["loss"] for line in read_metrics(Path("run"))] == pytest.approx(expected["losses"], abs=1e-3)
    assert jaxbert.export("run", "exported")["class"] == expected["class"]


@pytest.mark.grid
@pytest.mark.parametrize("recipe", ["roberta/fast-base", "modernbert/fast"])
def test_a_run_of_an_earlier_edition_keeps_its_recipe(store, tmp_path, monkeypatch, recipe):
    """The first release recorded no edition."""
    overrides = TINY | {"model.num_layers": 1, "model.num_heads": 4, "train.short_fraction": 0, "train.steps": 1}
    with monkeypatch.context() as then:
        then.setattr(recipes, "recipe_files", lambda edition, files=recipes.recipe_files: files(1))
        jaxbert.pretrain(recipe, store.path, tmp_path, overrides)
    manifest = json.loads((tmp_path / "run.json").read_text())
    assert manifest["config"]["rows"]["layout"] == "doc_words" != jaxbert.configs(recipe)["rows"]["layout"]
    del manifest["edition"]
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    jaxbert.pretrain(recipe, store.path, tmp_path, overrides)
    assert json.loads((tmp_path / "run.json").read_text())["config"] == manifest["config"]

    shutil.rmtree(tmp_path / "checkpoints")  # as if it had stopped before its first, and so had nothing to keep
    jaxbert.pretrain(recipe, store.path, tmp_path, overrides)
    assert json.loads((tmp_path / "run.json").read_text())["edition"] == recipes.EDITION
