# The layers share nothing.
extends: ablations/base
model.architecture: albert
model.num_layers: 3
model.sharing: none
