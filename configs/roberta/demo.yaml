# What `jaxbert demo` trains.
extends: roberta/laptop
train:
  steps: 1800
  seq_len: 64
  log_every: 200
evaluation:
  every: 600
checkpoint:
  every: 600
