# ELECTRA small: 14M parameters, made for one GPU.
extends: electra/base
model:
  hidden_size: 256
  num_heads: 4
  mlp_size: 1024
  embedding_size: 128
  generator_fraction: 0.25
train:
  steps: 1000000
  batch_size: 128
  seq_len: 128
optimizer:
  learning_rate: 5e-4
  warmup_fraction: 0.01  # 10,000 steps
