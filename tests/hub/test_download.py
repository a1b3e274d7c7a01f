"""Hub ids, against a stand-in for the hub on loopback."""

import itertools
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml

import jaxbert
from jaxbert import UserError
from jaxbert.errors import RunError, exit_code
from jaxbert.hub import file_names
from jaxbert.runs.locating import open_tokenizer
from jaxbert.runs.weights import open_weights
from tests.releases import edit_tensors, random_release, write_folder

MODEL = "someone/model"
CARD = {"README.md": b"---\r\nlicense: cc-by-nc-4.0\r\nbase_model: someone/older\r\n---\r\n# A model"}


@pytest.fixture
def folder(store, tmp_path):
    return write_folder(random_release("bert", store.tokenizer), tmp_path / "model")


def bias(model):
    return open_weights(model).params["mlm_head"]["bias"]


def with_bias(folder, value):
    edit_tensors(folder, lambda old: old | {"cls.predictions.bias": np.full_like(old["cls.predictions.bias"], value)})
    return folder


def test_a_revision_is_a_tag_a_commit_or_a_pull_request(hub, folder):
    first = hub.publish(with_bias(folder, 1), "v1.0")
    hub.publish(with_bias(folder, 2))
    hub.publish(with_bias(folder, 3), "refs/pr/7")
    for revision, value in {"": 2, "@v1.0": 1, f"@{first}": 1, "@refs/pr/7": 3}.items():
        assert set(bias(MODEL + revision)) == {value}
    assert open_weights(f"{MODEL}@v1.0").revision == first
    hub.publish(with_bias(folder, 4))
    assert set(bias(MODEL)) == {4}


@pytest.mark.parametrize("name", ["someone/nothing", f"{MODEL}@v9"])
def test_a_wrong_name_is_the_users_error_and_is_not_retried(hub, folder, name):
    hub.publish(folder)
    with pytest.raises(UserError, match="Check the name"):
        open_weights(name)
    assert len(hub.requests) == 1


def test_a_mistyped_run_is_not_sent_to_the_hub(hub):
    with pytest.raises(UserError, match="no run or model folder at runs/mine"):
        open_weights("runs/mine@best")
    assert not hub.requests


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_retried_and_then_gives_exit_code_1(hub, folder, status):
    hub.publish(folder)
    hub.failures = itertools.repeat(status)
    with pytest.raises(RunError, match=f"{status}(.|\n)*again later") as raised:
        open_weights(MODEL)
    assert exit_code(raised.value) == 1 and len(hub.requests) > 3
    hub.failures = iter([status] * 3)
    np.testing.assert_array_equal(bias(MODEL), bias(folder))


def test_an_earlier_download_serves_while_the_hub_is_down_but_half_of_one_does_not(hub, folder, tmp_path, monkeypatch):
    hub.publish(folder)
    tokenizer = open_tokenizer(MODEL)
    assert not any("safetensors" in path for _, path in hub.requests)
    hub.failures = itertools.repeat(503)
    assert open_tokenizer(MODEL).gives_same_ids(tokenizer)
    with pytest.raises(RunError):
        open_weights(MODEL)

    hub.failures = iter(())
    expected = bias(MODEL)
    hub.failures, hub.requests = itertools.repeat(503), []
    np.testing.assert_array_equal(bias(MODEL), expected)
    assert {path.rpartition("/")[2] for _, path in hub.requests} == {"config.json"}

    # A copy that another program fetched has no record in jaxbert's cache, and no note of the files that are absent.
    monkeypatch.setenv("JAXBERT_CACHE", str(tmp_path / "empty"))
    shutil.rmtree(next(tmp_path.glob("hub cache/*/.no_exist")))
    np.testing.assert_array_equal(bias(MODEL), expected)


def test_only_the_hubs_own_conversion_of_this_commit_is_used(hub, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(file_names, "readable_weights", lambda: [file_names.SAFETENSORS, file_names.FLAX])
    pickled = shutil.copytree(folder, tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    hub.publish(pickled)
    hub.propose(with_bias(folder, 1), "SFconvertbot")
    hub.publish(pickled)
    hub.propose(with_bias(folder, 2), "a-stranger")
    with pytest.raises(UserError, match=r"pytorch_model.bin, run: pip install 'jaxbert\[torch\]'"):
        open_weights(MODEL)
    hub.propose(with_bias(folder, 3), "SFconvertbot")
    assert set(bias(MODEL)) == {3}
    assert not any("pytorch_model" in path for _, path in hub.requests)
    hub.failures = itertools.repeat(503)
    assert set(bias(MODEL)) == {3}


def test_the_card_names_the_hub_model_and_its_licence_through_two_exports(hub, folder, tmp_path):
    hub.publish(folder, "v1", **CARD)
    jaxbert.export(f"{MODEL}@v1", tmp_path / "first")
    header = yaml.safe_load((tmp_path / "first/README.md").read_text().split("---")[1])
    assert (header["base_model"], header["license"]) == (MODEL, "cc-by-nc-4.0")
    assert open_weights(tmp_path / "first").lineage == {"base_model": MODEL, "license": "cc-by-nc-4.0"}


def test_a_new_process_with_an_empty_cache_downloads_a_model(hub, folder, tmp_path):
    """This process has imported all of the hub's client, which a user's command has not."""
    hub.publish(folder)
    environment = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "0"}
    command = [sys.executable, "-m", "jaxbert", "fill-mask", MODEL, "The [MASK] paints."]
    subprocess.run(command, env=os.environ | environment, check=True)
    assert list((tmp_path / "home").rglob("model.safetensors"))
