# Against it: BERT's ten masked copies.
extends: ablations/base
masking.mode: static
