# ELECTRA base (Clark et al., 2020): a discriminator of 110M parameters, and a generator a third as wide.
model:
  architecture: electra
  vocab_size: 30522
  num_layers: 12
  hidden_size: 768
  num_heads: 12
  mlp_size: 3072
  generator_fraction: 0.3333
objective:
  name: replaced_token
rows:
  layout: halves
  short_probability: 0.05
masking:
  mode: dynamic
  rate: 0.15
  mask_share: 0.85
  random_share: 0
train:
  steps: 766000
  batch_size: 256
  seq_len: 512
optimizer:
  learning_rate: 2e-4
  schedule: linear_times_warmup
  warmup_fraction: 0.013055  # 10,000 steps
  bias_correction: false
  weight_decay: 0.01
  clip_norm: 1.0
checkpoint:
  every: 5000
evaluation:
  every: 5000
