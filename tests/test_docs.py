import gzip
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxbert
from benchmarks import ceilings
from docs import write_config
from jaxbert.objectives import OBJECTIVES
from tests.tiny import TINY

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


@pytest.mark.grid
def test_the_example_objective_trains(store, tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(import .*?)```", (DOCS / "extending.md").read_text("utf-8"), re.DOTALL)
    monkeypatch.setattr(OBJECTIVES, "_entries", dict(OBJECTIVES))  # so that later tests do not see the example
    exec(example, {"__name__": "example"})
    overrides = TINY | {"objective.name": "small_states", "objective.weight": 0.5}
    last = jaxbert.pretrain("roberta/smoke", store.path, tmp_path, overrides)["heldout"]
    assert last["size_loss"] == pytest.approx(1, abs=0.1)  # states leave a layer norm
    assert last["loss"] == pytest.approx(last["mlm_loss"] + 0.5 * last["size_loss"])


def planned_pairs():
    """Yields each recipe and hardware that a command in the manual plans or launches, and those of the ceilings."""
    text = "".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", "")
    yield from re.findall(r"jaxbert plan (\w+/\w+) --hardware (?!here)(\S+)", text)
    yield from ((recipe, name) for name, recipe in re.findall(r"--type (\S+).* pretrain (\w+/\w+)", text))
    yield from ((line.split()[1], line.split()[0]) for line in ceilings.STEPS)
    yield from (("roberta/base", name) for name in ("v6e-8", "v5e-16", "h100-32"))  # Compute Engine, GKE and Slurm
    yield "roberta/smoke", "v5e-4"


@pytest.mark.guides
@pytest.mark.parametrize(("recipe", "hardware"), sorted(set(planned_pairs())))
def test_every_recipe_fits_the_hardware_that_the_manual_gives_it(recipe, hardware):
    assert jaxbert.plan(recipe, hardware)["fits"]


def test_the_config_page_is_up_to_date_and_lists_every_key():
    assert (DOCS / "config.md").read_text("utf-8") == write_config.page(), "run python docs/write_config.py"
    recipes = [*map(jaxbert.configs, jaxbert.configs()), jaxbert.configs("tinybert/smoke", {"task.name": "squad"})]
    keys = {f"{section}.{key}" for recipe in recipes for section, values in recipe.items() for key in values}
    assert set(re.findall(r"^\| `(\w+\.\w+)`", write_config.page(), re.MULTILINE)) >= keys


def test_every_link_leads_to_a_page_and_a_heading():
    for page in PAGES:
        for file, heading in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], (page, heading)


def test_the_script_samples_an_extractors_sentences_evenly(tmp_path):
    article = '<doc id="1" url="u" title="A">\nA Title\n\nIt\'s 3.5 km (or so). Then it ends.\n</doc>\n'
    (dump := tmp_path / "wiki_00.gz").write_bytes(gzip.compress(2 * article.encode()))
    script = [sys.executable, DOCS.parent / "examples/wikipedia_sentences.py", dump, "--words", "14"]
    assert subprocess.check_output(script, text=True).splitlines() == [
        "it's 3.5 km ( or so ) .",
        "a title",
        "then it ends .",
    ]
