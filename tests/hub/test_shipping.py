"""Pushing an export to a stand-in for the hub, and converting one to ONNX."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import jaxbert
from jaxbert.errors import RunError
from jaxbert.hub.release import TaskHead
from tests.releases import random_release, write_folder


@pytest.fixture
def model(store, tmp_path):
    head = TaskHead("SequenceClassification", ("a", "b"), "single_label_classification")
    return write_folder(random_release("bert", store.tokenizer, head), tmp_path / "model")


def test_a_push_is_private_whole_and_can_be_repeated_after_an_outage(hub, model, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.TOKEN)
    hub.fails_to_commit = True
    with pytest.raises(RunError, match="again later"):
        jaxbert.export(model, tmp_path / "out", push="someone/model")
    hub.fails_to_commit = False
    with pytest.raises(jaxbert.UserError, match="is private"):
        jaxbert.export(model, push="someone/model", public=True)
    assert jaxbert.export(model, tmp_path / "out", push="someone/model")["url"] == f"{hub.url}/someone/model"
    assert hub.is_private
    assert hub.commits[hub.refs["main"]] == {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    with pytest.raises(jaxbert.UserError, match="nothing is overwritten"):
        jaxbert.export(model, push="someone/model")


def test_a_push_is_public_only_if_asked_and_needs_a_token(hub, model, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(jaxbert.UserError, match="HF_TOKEN"):
        jaxbert.export(model, push="someone/model")
    monkeypatch.setenv("HF_TOKEN", hub.TOKEN)
    with pytest.raises(jaxbert.UserError, match="names no owner"):
        jaxbert.export(model, push="model")
    hub.is_private = False
    with pytest.raises(jaxbert.UserError, match="is public"):
        jaxbert.export(model, push="someone/model")
    hub.is_private = None
    assert jaxbert.export(model, push="someone/model", public=True)["out"] is None and hub.is_private is False


IN_ONNX_RUNTIME = """
import json, sys, onnxruntime, transformers
inputs = transformers.AutoTokenizer.from_pretrained(sys.argv[1])(sys.argv[2:], padding=True, return_tensors="np")
print(json.dumps(onnxruntime.InferenceSession(sys.argv[1] + "/model.onnx").run(None, dict(inputs))[0].tolist()))
"""


@pytest.mark.slow
def test_the_usual_exporter_makes_an_onnx_model_with_the_same_logits(model, tmp_path):
    """Optimum needs its own versions of some libraries, so they are installed beside the PyTorch that is here."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", tmp_path / "site"]
    subprocess.run([*install, "--no-deps", "optimum-onnx==0.1.0", "optimum==2.1.0"], check=True)
    subprocess.run([*install, "transformers==4.57.1", "onnx", "onnxruntime", "onnxscript"], check=True)
    jaxbert.export(model, tmp_path / "out")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "USE_FLAX": "0", "HF_HUB_OFFLINE": "1"}
    export = ["export", "onnx", "--model", tmp_path / "out", "--task", "text-classification", tmp_path / "onnx"]
    subprocess.run([sys.executable, tmp_path / "site/bin/optimum-cli", *export], env=environment, check=True)
    texts = ["The cat buys.", "Her grandmother paints a lighthouse by the river."]
    found = subprocess.check_output([sys.executable, "-c", IN_ONNX_RUNTIME, tmp_path / "onnx", *texts], env=environment)
    np.testing.assert_allclose(json.loads(found), jaxbert.load(model).logits(texts), atol=1e-4)
