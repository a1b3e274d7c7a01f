# What `finetune` uses for an ELECTRA.
extends: finetune/bert
optimizer:
  learning_rate: 1e-4
  schedule: linear_times_warmup
  weight_decay: 0
  layer_decay: 0.8
by_task:
  rte: {train.epochs: 10}
  stsb: {train.epochs: 10}
  squad: {train.epochs: 2, train.seq_len: 512}
