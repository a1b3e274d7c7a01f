# The layers share their MLP.
extends: ablations/base
model.architecture: albert
model.num_layers: 3
model.sharing: mlp
