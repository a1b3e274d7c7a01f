# The layers share their attention.
extends: ablations/base
model.architecture: albert
model.num_layers: 3
model.sharing: attention
