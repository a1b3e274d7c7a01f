# roberta/fast's choices for a 4 x 256 ELECTRA on a CPU, for vocabularies of about 8,192.
extends: roberta/fast
model:
  architecture: electra
  vocab_size: 30522
  generator_fraction: 0.5  # one much narrower than 128 learns too slowly to teach in this time
objective:
  name: replaced_token
masking:
  mask_share: 0.85
  random_share: 0
