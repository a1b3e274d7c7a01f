# Chinese RoBERTa-wwm-ext (Cui et al., 2019): BERT's network, whole words, no sentence task.
# Prepare with WordPiece. Its training code was never released, so the layout is RoBERTa's and
# the optimizer is BERT's. The released model started from Google's Chinese BERT.
extends: bert/base
model:
  vocab_size: 21128
objective:
  name: masked_lm
rows:
  layout: full_sentences
masking:
  mode: static
  unit: word
train:
  steps: 1000000
  batch_size: 384
  seq_len: 512
  short_fraction: 0
