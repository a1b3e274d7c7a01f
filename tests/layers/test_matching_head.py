"""The fixed head that finds the words which a pair shares."""

import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxbert
from jaxbert.layers.network import EncoderInput, SpeedConfig
from jaxbert.runs.untrained import untrained
from jaxbert.runs.weights import open_weights
from jaxbert.systems.bert.relatives import RobertaConfig
from tests.tiny import TINY

SHAPE = {"vocab_size": 500, "num_layers": 1, "hidden_size": 256, "num_heads": 8, "mlp_size": 8, "num_segments": 2}


def test_a_word_attends_to_the_second_text_only_if_it_is_there():
    network = RobertaConfig(**SHAPE, neighbour_init=True, matching_head=True)
    params = nn.unbox(jax.jit(network.init_encoder)(jax.random.key(0)))
    params["embeddings"]["tokens"] *= 4  # as they are after pretraining
    ids, segments = np.array([[*range(10, 20), *range(15, 25)]]), np.repeat([[0, 1]], 10, axis=1)
    look = jax.jit(lambda: network.every_layer(params, EncoderInput.of(ids, None, segments), SpeedConfig()).attentions)
    weights = np.asarray(look())[0, 0, -1]
    assert weights[:5, :10].sum(axis=1).min() > 0.9
    assert np.diagonal(weights, 5)[5:10].min() > 0.8


def test_it_is_refused_where_it_has_no_room_unless_it_is_auto():
    with pytest.raises(jaxbert.UserError, match=r"needs model\.neighbour_init=true"):
        RobertaConfig(**SHAPE, matching_head=True)
    assert not RobertaConfig(**SHAPE, matching_head="auto").has_matching_head


@pytest.mark.grid
def test_pretraining_changes_all_but_the_head_and_the_export_is_stock(store, tmp_path):
    jaxbert.pretrain("roberta/hour", store.path, tmp_path / "run", TINY | {"model.num_heads": 4, "model.num_layers": 2})
    trained = open_weights(tmp_path / "run")
    is_kept = jax.tree.map(np.isclose, trained.params["encoder"], untrained(trained).params["encoder"])
    for name in ("query", "key", "value"):
        kernel = is_kept["layers"][name]["kernel"]
        assert kernel[0, :, -8:].all() and kernel[0, :, :-8].mean() < 0.05 and kernel[1].mean() < 0.05
    assert is_kept["embeddings"]["tokens"].all(axis=0).nonzero()[0].tolist() == [16, 17]
    assert is_kept["embeddings"]["segments"].all() and is_kept["layers"]["attention_out"]["kernel"][0, -8:].all()
    assert jaxbert.export(tmp_path / "run", tmp_path / "out", verify=True)["class"] == "RobertaForMaskedLM"
