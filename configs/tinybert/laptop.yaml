# TinyBERT-4 on a budget for a CPU: a million general tokens, then one epoch of each part of the task stage.
# So few steps need far higher rates than the paper's.
extends: tinybert/4-layer
rows:
  layout: full_sentences
train:
  steps: 1200
  batch_size: 16
  seq_len: 64
optimizer:
  learning_rate: 1e-3
  bias_correction: true
checkpoint:
  every: 400
evaluation:
  every: 400
  rows: 64
task_stage:
  intermediate.epochs: 1
  intermediate.learning_rate: 4e-4
  objective.temperature: 2
  train.epochs: 1
  optimizer.learning_rate: 1e-4
  optimizer.bias_correction: true
