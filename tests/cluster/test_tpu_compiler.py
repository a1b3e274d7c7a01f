import re
import sys

import pytest

import jaxbert
from benchmarks.pods import collectives, gathers_of_the_batch
from jaxbert import libtpu
from tests.tiny import TINY

pytestmark = [pytest.mark.cluster, pytest.mark.skipif(not libtpu.is_installed(), reason="needs libtpu")]


def test_the_step_compiles_for_two_slices_and_gathers_no_batch(processes):
    # A batch of 7 x 32 rows, which no other size is a multiple of.
    recipe = "bert/smoke,model.vocab_size=1000,train.batch_size=224,train.accumulation=2,mesh.fsdp=2,mesh.tensor=2"
    done = processes.start(sys.executable, "-m", "benchmarks.pods", "2xv5e-8", recipe, XLA_FLAGS="").ends_with(0)
    _, _, _, fits, _, overrides, _, gathers, *_ = map(str.strip, done.out.splitlines()[-1].split("|"))
    assert (
        fits == "True"
        and re.fullmatch(r"none of \d\d+", gathers)
        and "mesh.data=4 mesh.fsdp=2 mesh.tensor=2" in overrides
    )


@pytest.mark.slow
def test_splash_attention_compiles_inside_the_sharded_step(processes):
    fused = "model.attention_dropout=0,speed.attention=fused,rows.pack=true,model.hidden_size=128"
    recipe = f"roberta/smoke,model.vocab_size=1000,mesh.fsdp=2,mesh.tensor=2,{fused}"
    done = processes.start(sys.executable, "-m", "benchmarks.pods", "v5e-8", recipe, XLA_FLAGS="").ends_with(0)
    assert "| True |" in done.out and "does not take" not in done.err


def test_the_search_for_gathers_finds_ids_and_logits_and_passes_weights():
    program = """
      %a = s32[8192,512]{1,0} all-gather(s32[32,512]{1,0} %ids), dimensions={0}
      %b = (f32[4,77,505]{2,1,0}, f32[4,77,1010]{2,1,0}) all-gather-start(f32[4,77,505]{2,1,0} %logits)
      %c = bf16[128,64,512]{2,1,0} all-gather(bf16[1,64,512]{2,1,0} %weights)
    """
    found = gathers_of_the_batch(collectives(program), tokens=8192 * 512, vocab_size=1010, parameters=[(24, 8192, 512)])
    assert found == ["all-gather f32[4, 77, 1010]", "all-gather s32[8192, 512]"]


@pytest.mark.slow
def test_the_compiler_refuses_what_cannot_fit():
    shape = {key: value for key, value in TINY.items() if key.startswith("model.")} | {"model.max_positions": 512}
    fixed = {"train.batch_size": 8192, "train.seq_len": 512, "train.accumulation": 1, "speed.remat": "none"}
    plan = jaxbert.plan("roberta/smoke", "v5e-1", shape | fixed)
    assert not plan["fits"] and plan["memory_gib"] > plan["limit_gib"]
