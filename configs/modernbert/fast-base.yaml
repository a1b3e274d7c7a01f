# modernbert/fast's choices at base size, for 13B tokens. Never run: the rate, batch and steps are first guesses.
extends: modernbert/fast
model:
  num_layers: 22
  hidden_size: 768
  num_heads: 12
  mlp_size: 1152
train:
  steps: 50000
  batch_size: 128  # and 1,024 in the first phase
  seq_len: 2048
  short_seq_len: 256
  short_fraction: 0.85
optimizer:
  learning_rate: 1e-3
  warmup_fraction: 0.05
checkpoint:
  every: 2500
evaluation:
  every: 2500
  rows: 1024
