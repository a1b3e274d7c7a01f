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
NO_DROPOUT = {"model.dropout": 0, "model.attention_dropout": 0}


def as_arguments(overrides):
    return [f"{key}={value}" for key, value in overrides.items()]
