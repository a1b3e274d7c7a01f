# TinyBERT-6: 67M parameters, as wide as BERT-Base.
extends: tinybert/4-layer
model:
  num_layers: 6
  hidden_size: 768
  mlp_size: 3072
