# What `finetune` uses for a RoBERTa.
model:
  dropout: 0.1
  attention_dropout: 0.1
train:
  epochs: 10
  batch_size: 32
  seq_len: 512
optimizer:
  learning_rate: 1e-5
  warmup_fraction: 0.06
  beta2: 0.98
  weight_decay: 0.1
  decay_applies_to: all
  clip_norm: null
by_task:
  cola: {train.batch_size: 16}
  mrpc: {train.batch_size: 16}
  rte: {train.batch_size: 16, optimizer.learning_rate: 2e-5}
  stsb: {train.batch_size: 16, optimizer.learning_rate: 2e-5}
  squad: {train.epochs: 2, train.batch_size: 48, train.seq_len: 384, optimizer.learning_rate: 1.5e-5, optimizer.weight_decay: 0.01}
  embedding: {train.epochs: 1, train.batch_size: 64, optimizer.learning_rate: 2e-5}
