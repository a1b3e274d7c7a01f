# A 2 x 128 XLNet that learns context in minutes on a CPU. For vocabularies of 4,096 to 8,192.
extends: xlnet/base
model:
  num_layers: 2
  hidden_size: 128
  num_heads: 2
  mlp_size: 512
  memory_length: 32
  dropout: 0
  attention_dropout: 0
objective:
  frequency_bias: true
train:
  steps: 3000
  batch_size: 16
  seq_len: 128
  log_every: 250
optimizer:
  learning_rate: 2e-3
  warmup_fraction: 0.1
  bias_correction: true
  beta2: 0.98
