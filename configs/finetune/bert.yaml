# What `finetune` uses for a BERT. As in every family, the rate is for a width of 768.
model:
  dropout: 0.1
  attention_dropout: 0.1
train:
  epochs: 3
  batch_size: 32
  seq_len: 128
optimizer:
  learning_rate: 3e-5
  warmup_fraction: 0.1
by_task:
  squad: {train.epochs: 2, train.batch_size: 24, train.seq_len: 384}
  embedding: {train.epochs: 1, train.batch_size: 64, optimizer.learning_rate: 2e-5}
