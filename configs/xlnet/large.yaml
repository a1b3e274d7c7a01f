# XLNet large: 360M parameters. Its memory takes 155 GB over all devices, and is left out of checkpoints.
extends: xlnet/base
model:
  num_layers: 24
  hidden_size: 1024
  num_heads: 16
  mlp_size: 4096
