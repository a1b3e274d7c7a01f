# roberta/hour with twice the layers, for 1.8e15 FLOPs. For vocabularies of about 16,384.
extends: roberta/hour
model:
  num_layers: 8
train:
  steps: 4790
  batch_size: 64
optimizer:
  learning_rate: 1.5e-3
  weight_decay: 0.15
