# roberta/hour cut to 5.7M tokens.
extends: roberta/hour
train:
  steps: 1400
  log_every: 50
checkpoint:
  every: 350
evaluation:
  every: 350
