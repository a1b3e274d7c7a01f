# BERT-Mini (Turc et al., 2019): 11M parameters, with BERT's recipe.
extends: bert/base
model:
  num_layers: 4
  hidden_size: 256
  num_heads: 4
  mlp_size: 1024
