# TinyBERT's recipe, small enough to check a set-up on a CPU. It takes its teacher's number of heads.
model:
  architecture: bert
  num_layers: 2
  hidden_size: 48
  mlp_size: 192
  activation: gelu
  initializer: normal
objective:
  name: tinybert
rows:
  layout: segment_pairs
train:
  steps: 20
  batch_size: 8
  seq_len: 48
  log_every: 5
optimizer:
  learning_rate: 2e-3
  warmup_fraction: 0.1
evaluation:
  rows: 16
task_stage:
  intermediate.epochs: 1
  intermediate.learning_rate: 1e-3
  train.epochs: 1
  train.batch_size: 16
  train.seq_len: 128
  optimizer.learning_rate: 1e-3
  optimizer.warmup_fraction: 0.1
