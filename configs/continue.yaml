# Adapts a trained model to a new domain. Needs --init MODEL, which gives the network.
# A low rate keeps what the model knows. The batch and the rows are small enough for any machine:
# on an accelerator, raise both.
objective:
  name: masked_lm
  frequency_bias: true  # used only if the model comes without a head
rows:
  layout: full_sentences
masking:
  mode: dynamic
train:
  steps: 10000
  batch_size: 32
  seq_len: 128
optimizer:
  learning_rate: 1e-4
  schedule: linear
  warmup_fraction: 0.06
  beta2: 0.98
  weight_decay: 0.01
  clip_norm: 1.0
checkpoint:
  every: 500
evaluation:
  every: 500
