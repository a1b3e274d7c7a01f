"""Shapes that compile and run in a moment."""

TINY = {
    "model.hidden_size": 32,
    "model.mlp_size": 48,
    "model.max_positions": 64,
    "train.seq_len": 48,
    "train.batch_size": 16,
    "train.steps": 4,
    "train.log_every": 1,
    "evaluation.rows": 16,
    "mesh.data": 1,
}
CUBE = {"mesh.data": 2, "mesh.fsdp": 2, "mesh.tensor": 2}
NO_DROPOUT = {"model.dropout": 0, "model.attention_dropout": 0}


def tiny(recipe):
    """XLNet has a memory, here longer than a row's first half, in place of a position table."""
    if not recipe.startswith("xlnet"):
        return TINY
    return {key: value for key, value in TINY.items() if key != "model.max_positions"} | {"model.memory_length": 32}


def as_arguments(overrides):
    return [f"{key}={value}" for key, value in overrides.items()]
