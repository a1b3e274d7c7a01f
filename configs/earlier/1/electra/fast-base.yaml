# electra/fast's choices at base size, for 13B tokens. Never run: the rate, batch and steps are first guesses.
extends: roberta/fast-base
model:
  architecture: electra
  vocab_size: 30522
  generator_fraction: 0.3333
objective:
  name: replaced_token
masking:
  mask_share: 0.85
  random_share: 0
optimizer:
  learning_rate: 6e-4
