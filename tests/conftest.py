import importlib.metadata
import os
from pathlib import Path

# Set before JAX starts. Subprocesses inherit them.
PLATFORM = os.environ.get("JAXBERT_TEST_PLATFORM", "cpu")
os.environ["JAX_PLATFORMS"] = "cpu" if PLATFORM == "cpu" else f"{PLATFORM},cpu"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the workers and their subprocesses share a GPU
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.environ["NO_GCE_CHECK"] = "true"
# A test that names a bucket by mistake must stay on this machine.
os.environ["STORAGE_EMULATOR_HOST"] = "http://127.0.0.1:0"
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"
os.environ["JAXBERT_RETRY_SECONDS"] = "0"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "jax")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
# Tiny models take longer to optimise than to run.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0" if PLATFORM == "cpu" else "--xla_gpu_autotune_level=0"
if importlib.metadata.version("jaxlib").startswith("0.10."):  # a flag that XLA does not know is fatal
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"

import jax
import pytest

import jaxbert
from jaxbert.data.store import Store
from jaxbert.layers.network import PLANNED_PLATFORM, SpeedConfig
from tests import corpora
from tests.tiny import TINY

if PLATFORM != "cpu":
    jax.config.update("jax_default_matmul_precision", "highest")
    _usual_dtype = SpeedConfig.compute_dtype.fget

    # The tolerances are float32's. A test of bfloat16 asks for it, or names the platform that it compiles for.
    @property
    def _float32_unless_asked(speed):
        is_asked = speed.dtype != "auto" or PLANNED_PLATFORM.get()
        return _usual_dtype(speed if is_asked else SpeedConfig(dtype="float32"))

    SpeedConfig.compute_dtype = _float32_unless_asked

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call():
        try:
            return (yield)
        except jaxbert.UserError as error:
            if "devices, and JAX finds" in str(error):
                pytest.skip("It needs more devices than there are.")
            raise


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["JAXBERT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return corpora.write(tmp_path_factory.mktemp("corpus") / "corpus.txt", corpora.documents(120))


@pytest.fixture(scope="session")
def stores(corpus, tmp_path_factory):
    """The corpus prepared with each kind of tokenizer."""
    root = tmp_path_factory.mktemp("stores")
    for kind, size in {"wordpiece": 130, "bpe": 360, "unigram": 120}.items():
        jaxbert.prepare(corpus, root / kind, tokenizer=kind, vocab_size=size)
    return {folder.name: Store(folder) for folder in root.iterdir()}


@pytest.fixture(scope="session")
def store(stores):
    return stores["wordpiece"]


@pytest.fixture(scope="session")
def bert_run(store, tmp_path_factory):
    """A finished run of 12 steps with a checkpoint every 4. Copy it before changing it."""
    run = tmp_path_factory.mktemp("runs") / "bert"
    jaxbert.pretrain("bert/smoke", store.path, run, TINY | {"train.steps": 12, "checkpoint.every": 4})
    return run
