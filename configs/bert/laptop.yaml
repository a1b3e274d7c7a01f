# A 2 x 128 BERT that learns context in minutes on a CPU. For vocabularies of about 8,192.
extends: bert/base
model:
  num_layers: 2
  hidden_size: 128
  num_heads: 4
  mlp_size: 512
  max_positions: 128
  dropout: 0
  attention_dropout: 0
  neighbour_init: true
  matching_head: auto
objective:
  frequency_bias: true
train:
  steps: 3000
  batch_size: 16
  seq_len: 128
  short_fraction: 0
  log_every: 250
optimizer:
  learning_rate: 2e-3
  schedule: linear
  warmup_fraction: 0.1
  bias_correction: true
  beta2: 0.98
checkpoint:
  every: 1000
evaluation:
  every: 1000
