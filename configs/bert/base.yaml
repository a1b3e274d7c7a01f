# BERT-Base (Devlin et al., 2019): 110M parameters, length 128 and then 512.
model:
  architecture: bert
  vocab_size: 30522
  num_layers: 12
  hidden_size: 768
  num_heads: 12
  mlp_size: 3072
objective:
  name: next_sentence
rows:
  layout: segment_pairs
  short_probability: 0.1
masking:
  mode: static
  copies: 10
train:
  steps: 1000000
  batch_size: 256
  seq_len: 512
  short_seq_len: 128
  short_fraction: 0.9
optimizer:
  learning_rate: 1e-4
  schedule: linear_from_start
  warmup_fraction: 0.01  # 10,000 steps
  beta2: 0.999
  bias_correction: false
  weight_decay: 0.01
  decay_applies_to: matrices
  clip_norm: 1.0
checkpoint:
  every: 5000
evaluation:
  every: 5000
