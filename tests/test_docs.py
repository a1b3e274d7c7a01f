import re
from pathlib import Path

import pytest

import jaxbert
from jaxbert.objectives import OBJECTIVES
from jaxbert.tasks import TASKS
from tests.tiny import TINY

DOCS = Path(__file__).parents[1] / "docs"


def test_the_example_objective_trains(store, tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / "architecture.md").read_text("utf-8"), re.DOTALL)
    names = {"__name__": "example"}
    exec(example, names)
    monkeypatch.setitem(OBJECTIVES, "small_states", names["SmallStatesConfig"])
    overrides = TINY | {"objective.name": "small_states", "objective.weight": 0.5}
    last = jaxbert.pretrain("roberta/smoke", store.path, tmp_path, overrides)["heldout"]
    assert last["size_loss"] == pytest.approx(1, abs=0.1)  # states leave a layer norm
    assert last["loss"] == pytest.approx(last["mlm_loss"] + 0.5 * last["size_loss"])


def test_the_config_page_lists_every_key():
    recipes = [
        *map(jaxbert.configs, jaxbert.configs()),
        *(jaxbert.configs("finetune/bert", {"task.name": n}) for n in TASKS),
        jaxbert.configs("tinybert/smoke", {"task.name": "sst2"}),
    ]
    keys = {f"{section}.{key}" for recipe in recipes for section, values in recipe.items() for key in values}
    assert set(re.findall(r"^\| `(\w+\.\w+)`", (DOCS / "config.md").read_text("utf-8"), re.MULTILINE)) == keys
