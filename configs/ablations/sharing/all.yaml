# ALBERT's choice: every layer shares all its weights.
extends: ablations/base
model.architecture: albert
model.num_layers: 3
model.sharing: all
