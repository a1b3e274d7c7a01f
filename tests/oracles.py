"""`transformers` models that hold our parameters, and comparisons with them."""

import numpy as np
import torch

from jaxbert.hub.architectures import ARCHITECTURES


def tensors(model, params):
    return ARCHITECTURES[model.config.model_type].table(None).to_tensors(params)


def filled(model, params, spare=()):
    theirs, ours = dict(model.eval().named_parameters()), tensors(model, params)
    assert theirs.keys() - ours.keys() == set(spare)
    for name, tensor in ours.items():
        theirs[name].data.copy_(torch.tensor(tensor))
    return model


def assert_same_gradients(model, grads, atol=1e-5):
    theirs = dict(model.named_parameters(remove_duplicate=False))
    for name, grad in tensors(model, grads).items():
        expected = np.zeros_like(grad) if theirs[name].grad is None else theirs[name].grad
        np.testing.assert_allclose(grad, expected, atol=atol, err_msg=name)


def longs(**arrays):
    return {name: torch.tensor(np.asarray(array)).long() for name, array in arrays.items()}


def dense_labels(masked):
    labels = np.full(masked.input_ids.shape, -100)
    labels[np.nonzero(masked.is_target)[0], masked.columns[masked.is_target]] = masked.targets[masked.is_target]
    return labels
