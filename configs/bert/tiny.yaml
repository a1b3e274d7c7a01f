# BERT-Tiny (Turc et al., 2019): 4.4M parameters, with BERT's recipe.
extends: bert/base
model:
  num_layers: 2
  hidden_size: 128
  num_heads: 2
  mlp_size: 512
