# ELECTRA's claim: spotting replaced tokens teaches more for the same FLOPs.
extends: ablations/base
model.architecture: electra
model.generator_fraction: 1
objective.name: replaced_token
masking.mask_share: 0.85
masking.random_share: 0
train.steps: 272  # as many FLOPs as masked-lm, at a vocabulary of 4,096
