# ALBERT base (Lan et al., 2020): 12M parameters, one block for every layer, LAMB at batch 4,096.
# Prepare with --tokenizer unigram --lowercase --strip-accents. The later "v2" models have no dropout.
model:
  architecture: albert
  vocab_size: 30000
  num_layers: 12
  hidden_size: 768
  num_heads: 12
  mlp_size: 3072
  embedding_size: 128
  sharing: all
objective:
  name: sentence_order
rows:
  layout: ordered_pairs
  short_probability: 0.1
masking:
  mode: static
  copies: 40
  unit: word
  max_span: 3
train:
  steps: 125000
  batch_size: 4096
  seq_len: 512
  log_every: 20
optimizer:
  name: lamb
  learning_rate: 0.00176
  schedule: linear_from_start
  warmup_fraction: 0.025  # 3,125 steps
  bias_correction: false
  weight_decay: 0.01
  clip_norm: 1.0
