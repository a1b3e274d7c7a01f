"""Logits, loss and gradients beside tiny random `transformers` models."""

import jax
import numpy as np
import pytest
import torch
import transformers

from jaxbert.hub import bert_names
from jaxbert.hub.tensor_names import NameTable
from jaxbert.models.network import apply
from tests.building import Built
from tests.releases import SHAPE
from tests.tiny import NO_DROPOUT


def bert_oracle(vocab_size):
    config = transformers.BertConfig(vocab_size=vocab_size, max_position_embeddings=64, hidden_act="gelu_new", **SHAPE)
    return transformers.BertForPreTraining(config), NameTable(bert_names.BERT)


def roberta_oracle(vocab_size):
    config = transformers.RobertaConfig(
        vocab_size=vocab_size, max_position_embeddings=66, type_vocab_size=1, layer_norm_eps=1e-5, **SHAPE
    )
    model = transformers.RobertaForMaskedLM(config)
    model.roberta.embeddings.token_type_embeddings.weight.data.zero_()
    return model, NameTable(bert_names.ROBERTA)


@pytest.mark.parametrize(
    ("recipe", "kind", "oracle"), [("bert/smoke", "wordpiece", bert_oracle), ("roberta/smoke", "bpe", roberta_oracle)]
)
def test_logits_loss_and_gradients(stores, recipe, kind, oracle):
    built = Built(stores[kind], recipe, NO_DROPOUT | {"model.neighbour_init": False})
    network, speed = built.config.model, built.config.speed
    params, rows = built.random_params(), built.rows()
    model, table = oracle(network.vocab_size)
    theirs = dict(model.eval().named_parameters())
    ours = table.to_tensors(params)
    assert theirs.keys() - ours.keys() <= {"roberta.embeddings.token_type_embeddings.weight"}
    for name, tensor in ours.items():
        theirs[name].data.copy_(torch.tensor(tensor))

    masked = jax.device_get(jax.jit(built.objective.corrupt)(rows)[0].masked)
    labels = np.full(rows.input_ids.shape, -100)
    labels[np.nonzero(masked.is_target)[0], masked.columns[masked.is_target]] = masked.targets[masked.is_target]
    inputs = {"input_ids": masked.input_ids, "attention_mask": rows.example_numbers, "token_type_ids": rows.segment_ids}
    answers = {"labels": labels}
    if "pair_head" in params:
        answers["next_sentence_label"] = np.where(rows.pair_labels < 0, -100, rows.pair_labels)
    output = model(**{name: torch.tensor(array).long() for name, array in (inputs | answers).items()})
    output.loss.backward()

    assert not rows.example_numbers.all()
    hidden = apply(network.encoder(speed), params["encoder"], *inputs.values())
    logits = apply(network.masked_lm_head(speed), params["mlm_head"], hidden, network.token_table(params["encoder"]))
    np.testing.assert_allclose(logits, output[1].detach(), atol=1e-4)

    grads, sums, counts = jax.jit(built.step.gradients)(params, built.placed_rows(), 0)
    assert sum(sums[name] / counts[name] for name in built.objective.weights) == pytest.approx(
        output.loss.item(), abs=1e-4
    )
    assert sums["accuracy"] == (output[1].argmax(-1).numpy() == labels).sum()
    for name, grad in table.to_tensors(grads).items():
        np.testing.assert_allclose(grad, theirs[name].grad, atol=1e-5, err_msg=name)
