# roberta/fast's choices at base size, for 13B tokens. Never run: the rate, batch and steps are first guesses.
extends: roberta/fast
model:
  num_layers: 12
  hidden_size: 768
  num_heads: 12
  mlp_size: 3072
  max_positions: 512
rows:
  layout: doc_sentences  # single sentences would never teach it long texts
train:
  steps: 50000
  batch_size: 512  # and 2,048 in the first phase, where attention costs a quarter
  seq_len: 512
  short_fraction: 0.8
  same_tokens_per_step: true
optimizer:
  learning_rate: 1e-3
  warmup_fraction: 0.05
checkpoint:
  every: 2500
evaluation:
  every: 2500
  rows: 1024
