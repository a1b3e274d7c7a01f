# BERT-Medium (Turc et al., 2019): 42M parameters, with BERT's recipe.
extends: bert/base
model:
  num_layers: 8
  hidden_size: 512
  num_heads: 8
  mlp_size: 2048
