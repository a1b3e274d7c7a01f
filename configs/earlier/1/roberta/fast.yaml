# The quickest way found to a low loss for a 4 x 256 RoBERTa on a CPU: 5.7M tokens, for vocabularies of about 8,192.
extends: roberta/base
model:
  num_layers: 4
  hidden_size: 256
  num_heads: 4
  mlp_size: 1024
  max_positions: 128
  dropout: 0
  attention_dropout: 0
  neighbour_init: true
objective:
  frequency_bias: true
rows:
  layout: doc_words
  pack: true
masking:
  rate: 0.3
train:
  steps: 1400
  batch_size: 32
  seq_len: 128
  log_every: 50
optimizer:
  name: muon
  learning_rate: 4e-3
  warmup_fraction: 0.1
  decay_applies_to: matrices
  clip_norm: 1.0
checkpoint:
  every: 350
evaluation:
  every: 350
  rows: 256
