# A 2 x 128 ALBERT that learns context in minutes on a CPU. For vocabularies of 4,096 to 8,192.
# LAMB is for large batches: at 16 rows and a rate of 1e-2 it began to diverge.
extends: albert/base
model:
  num_layers: 2
  hidden_size: 128
  num_heads: 2
  mlp_size: 512
  embedding_size: 96
  max_positions: 128
  dropout: 0
  attention_dropout: 0
  neighbour_init: true
objective:
  frequency_bias: true
train:
  steps: 5000
  batch_size: 16
  seq_len: 128
  log_every: 250
optimizer:
  name: adam
  learning_rate: 1.5e-3
  beta2: 0.98
  bias_correction: true
  warmup_fraction: 0.1
