# DistilBERT (Sanh et al., 2019): six of the teacher's own layers. Run it with `jaxbert distill`.
# Its loss weights are those of the published command; the released model's are not known.
model:
  architecture: distilbert
  num_layers: 6
objective:
  name: distilbert
rows:
  layout: doc_sentences
masking:
  rarity: 0.7
train:
  steps: 6000  # about three epochs of BERT's corpus
  batch_size: 4096
  seq_len: 512
  log_every: 10
optimizer:
  learning_rate: 5e-4
  warmup_fraction: 0.05
  beta2: 0.98
  weight_decay: 0
  clip_norm: 5.0
checkpoint:
  every: 200
evaluation:
  every: 200
