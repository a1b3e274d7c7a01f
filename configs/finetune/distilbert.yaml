# What `finetune` uses for a DistilBERT: BERT's settings with ordinary Adam, since its paper gives none.
extends: finetune/bert
optimizer:
  schedule: linear
  bias_correction: true
