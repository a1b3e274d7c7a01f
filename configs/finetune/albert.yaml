# What `finetune` uses for an ALBERT. The paper's steps are given as whole epochs.
extends: finetune/bert
model:
  dropout: 0
  attention_dropout: 0
train:
  epochs: 10
  seq_len: 512
optimizer:
  learning_rate: 1e-5
  warmup_fraction: 0.06
by_task:
  cola: {train.batch_size: 16}
  mnli: {train.epochs: 3, train.batch_size: 128, optimizer.learning_rate: 3e-5, optimizer.warmup_fraction: 0.1}
  mrpc: {train.epochs: 7, optimizer.learning_rate: 2e-5, optimizer.warmup_fraction: 0.25}
  qqp: {train.epochs: 5, train.batch_size: 128, optimizer.learning_rate: 5e-5, model.dropout: 0.1}
  rte: {optimizer.learning_rate: 3e-5, optimizer.warmup_fraction: 0.25, model.dropout: 0.1}
  stsb: {train.batch_size: 16, optimizer.learning_rate: 2e-5}
  squad: {train.epochs: 2, train.batch_size: 48, train.seq_len: 384, optimizer.learning_rate: 5e-5, optimizer.warmup_fraction: 0.1}
