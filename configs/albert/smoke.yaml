# ALBERT's recipe, small enough to check a set-up on a CPU in under a minute.
extends: albert/base
model:
  num_layers: 2
  hidden_size: 64
  num_heads: 2
  mlp_size: 256
  embedding_size: 32
  neighbour_init: true
train:
  steps: 40
  batch_size: 16
  seq_len: 128
  log_every: 10
optimizer:
  learning_rate: 1e-2
  warmup_fraction: 0.1
checkpoint:
  every: 1000
evaluation:
  every: 1000
  rows: 128
