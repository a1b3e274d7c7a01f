# BERT-Large (Devlin et al., 2019): 336M parameters.
extends: bert/base
model:
  num_layers: 24
  hidden_size: 1024
  num_heads: 16
  mlp_size: 4096
