# BERT-Small (Turc et al., 2019): 29M parameters, with BERT's recipe.
extends: bert/base
model:
  num_layers: 4
  hidden_size: 512
  num_heads: 8
  mlp_size: 2048
