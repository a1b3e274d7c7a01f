# TinyBERT-4 (Jiao et al., 2020): 14.4M parameters, for a teacher with 12 heads. Run it with `jaxbert distill`.
model:
  architecture: bert
  num_layers: 4
  hidden_size: 312
  num_heads: 12
  mlp_size: 1200
  activation: gelu
  initializer: normal
objective:
  name: tinybert
rows:
  layout: segment_pairs
train:
  steps: 300000  # about three epochs of English Wikipedia
  batch_size: 256
  seq_len: 128
optimizer:
  learning_rate: 5e-5
  warmup_fraction: 0.1
  bias_correction: false
checkpoint:
  every: 5000
evaluation:
  every: 5000
# With --task, these replace everything above but `model` and `objective`.
task_stage:
  intermediate.epochs: 20
  intermediate.learning_rate: 5e-5
  train.epochs: 3
  train.batch_size: 32
  train.seq_len: 128
  optimizer.learning_rate: 3e-5
  optimizer.warmup_fraction: 0.1
  optimizer.bias_correction: false
by_task:
  cola: {intermediate.epochs: 50, train.seq_len: 64}
  sst2: {train.seq_len: 64}
  mnli: {intermediate.epochs: 10}
  qnli: {intermediate.epochs: 10}
  qqp: {intermediate.epochs: 10}
  squad: {intermediate.epochs: 10, train.batch_size: 16, train.seq_len: 384}
