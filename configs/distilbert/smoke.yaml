# DistilBERT's recipe with one of the teacher's layers, small enough to check a set-up on a CPU.
extends: distilbert/base
model:
  num_layers: 1
train:
  steps: 10
  batch_size: 8
  seq_len: 32
  log_every: 5
optimizer:
  warmup_fraction: 0.1
evaluation:
  rows: 16
