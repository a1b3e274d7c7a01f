# A 2 x 128 ELECTRA that learns context in minutes on a CPU. For vocabularies of 4,096 to 8,192.
# A generator much narrower than 128 learns too slowly to teach in that time.
extends: electra/base
model:
  num_layers: 2
  hidden_size: 128
  num_heads: 2
  mlp_size: 512
  generator_fraction: 1
  max_positions: 128
  dropout: 0
  attention_dropout: 0
  neighbour_init: true
objective:
  frequency_bias: true
train:
  steps: 4000
  batch_size: 16
  seq_len: 128
  log_every: 250
optimizer:
  learning_rate: 1.5e-3
  warmup_fraction: 0.1
  bias_correction: true
  beta2: 0.98
checkpoint:
  every: 1000
evaluation:
  every: 1000
