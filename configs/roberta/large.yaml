# RoBERTa large (Liu et al., 2019): 355M parameters, batch 8,192.
extends: roberta/base
model:
  num_layers: 24
  hidden_size: 1024
  num_heads: 16
  mlp_size: 4096
optimizer:
  learning_rate: 4e-4
  warmup_fraction: 0.06  # 30,000 steps
