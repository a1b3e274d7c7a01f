# A 4 x 256 ModernBERT with the size and the tokens of roberta/fast, the last of them in rows of 512.
extends: modernbert/base
model:
  num_layers: 4
  hidden_size: 256
  num_heads: 4
  mlp_size: 680  # two halves of it and the way back make as many weights as RoBERTa's 1,024
  neighbour_init: true
objective:
  frequency_bias: true
rows:
  layout: doc_sentences
train:
  steps: 1400
  batch_size: 8  # and 32 in the first phase
  seq_len: 512
  short_seq_len: 128
  short_fraction: 0.9
  log_every: 50
optimizer:
  name: muon
  learning_rate: 2e-3
  embedding_factor: 2
  long_phase_factor: 1
  schedule: linear
  warmup_fraction: 0.03
  weight_decay: 0.1
checkpoint:
  every: 350
evaluation:
  every: 350
  rows: 256
