# A 2 x 128 ModernBERT that learns context in minutes on a CPU. For vocabularies of about 8,192.
extends: modernbert/base
model:
  num_layers: 2
  hidden_size: 128
  num_heads: 2
  mlp_size: 344  # two halves of it and the way back make as many weights as RoBERTa's 512
  neighbour_init: true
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
  long_phase_factor: 1
  warmup_fraction: 0.1
  decay_fraction: 0.5
checkpoint:
  every: 1000
evaluation:
  every: 1000
