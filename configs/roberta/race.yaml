# roberta/hour with twice the layers, for 1.8e15 FLOPs at a vocabulary of 16,384: a quarter of BabyBERTa's cost.
extends: roberta/hour
model:
  num_layers: 8
masking:
  rate: 0.2
  mask_share: 0.9
train:
  steps: 5120
  batch_size: 64
optimizer:
  learning_rate: 1.5e-3
  weight_decay: 0.15
checkpoint:
  every: 320
evaluation:
  every: 320
