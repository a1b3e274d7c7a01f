# Masked LM, to set beside ELECTRA.
extends: ablations/base
objective.name: masked_lm
