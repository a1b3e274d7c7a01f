# ALBERT large: 18M parameters, and as much work as BERT-Large.
extends: albert/base
model:
  num_layers: 24
  hidden_size: 1024
  num_heads: 16
  mlp_size: 4096
