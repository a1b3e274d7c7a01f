# ALBERT xlarge: 59M parameters. The paper has 32 heads; some released configs have 16.
extends: albert/base
model:
  num_layers: 24
  hidden_size: 2048
  num_heads: 32
  mlp_size: 8192
