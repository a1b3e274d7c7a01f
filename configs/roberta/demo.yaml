# What `jaxbert demo` trains.
extends: roberta/laptop
train:
  steps: 2400
  seq_len: 64
  log_every: 200
evaluation:
  every: 800
checkpoint:
  every: 800
