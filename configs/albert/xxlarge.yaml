# ALBERT xxlarge: 223M parameters. The best released model ran for 1.5M steps.
extends: albert/base
model:
  num_layers: 12
  hidden_size: 4096
  num_heads: 64
  mlp_size: 16384
  dropout: 0
  attention_dropout: 0
