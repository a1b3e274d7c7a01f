# ModernBERT large: 395M parameters. Its release began from tiled base weights, and this starts from nothing.
extends: modernbert/base
model:
  num_layers: 28
  hidden_size: 1024
  num_heads: 16
  mlp_size: 2624
optimizer:
  learning_rate: 5e-4  # unconfirmed, like the batch and the schedule, which are base's
  weight_decay: 0.02
