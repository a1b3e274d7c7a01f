# XLNet base (Yang et al., 2019): 117M parameters, batch 8,192, with a memory of 384 positions.
# Prepare with --tokenizer unigram --vocab-size 32000 --strip-accents. The released weights had batch 2,048.
model:
  architecture: xlnet
  vocab_size: 32000
  num_layers: 12
  hidden_size: 768
  num_heads: 12
  mlp_size: 3072
  memory_length: 384
objective:
  name: permutation
rows:
  layout: strips
  bidirectional: true
masking:
  mode: dynamic
  rate: 0.166  # 85 of 512
  max_span: 5
  mask_share: 0
  random_share: 0
train:
  steps: 500000
  batch_size: 8192
  seq_len: 512
  log_every: 20
optimizer:
  learning_rate: 4e-4
  schedule: linear
  final_fraction: 0.001
  warmup_fraction: 0.08  # 40,000 steps
  bias_correction: false
  weight_decay: 0.01
  clip_norm: 1.0
