# ELECTRA large: 335M parameters, with a quarter of the tokens masked.
extends: electra/base
model:
  num_layers: 24
  hidden_size: 1024
  num_heads: 16
  mlp_size: 4096
  generator_fraction: 0.25
masking:
  rate: 0.25
train:
  steps: 400000
  batch_size: 2048
optimizer:
  warmup_fraction: 0.025  # 10,000 steps
