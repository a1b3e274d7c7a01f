# What the ablations share: a 2 x 128 BERT for 1M tokens. `python -m benchmarks.ablations` runs them all.
model:
  architecture: bert
  num_layers: 2
  hidden_size: 128
  num_heads: 4
  mlp_size: 512
  max_positions: 64
  dropout: 0
  attention_dropout: 0
  neighbour_init: true
objective:
  name: masked_lm
  frequency_bias: true
rows:
  layout: doc_sentences
train:
  steps: 600
  batch_size: 32
  seq_len: 64
optimizer:
  learning_rate: 3e-3
  warmup_fraction: 0.1
  beta2: 0.98
evaluation:
  rows: 512
