# A 4 x 256 RoBERTa that is useful after 14M tokens, which take two CPU cores about an hour. For vocabularies of about 16,384.
extends: roberta/base
model:
  num_layers: 4
  hidden_size: 256
  num_heads: 8
  mlp_size: 1024
  max_positions: 128
  num_segments: 2
  dropout: 0
  attention_dropout: 0
  neighbour_init: true
  matching_head: auto
objective:
  frequency_bias: true
rows:
  layout: single_sentences
  pack: true
masking:
  rate: 0.3
train:
  steps: 3400
  batch_size: 32
  seq_len: 128
  log_every: 100
optimizer:
  name: muon
  learning_rate: 2e-3
  embedding_factor: 2
  warmup_fraction: 0.03
  weight_decay: 0.1
  decay_applies_to: matrices
  clip_norm: 1.0
checkpoint:
  every: 850
evaluation:
  every: 850
  rows: 256
