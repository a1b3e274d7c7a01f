# What `finetune` uses for a ModernBERT. The paper searched for each task, so these are unconfirmed middle values.
train:
  epochs: 3
  batch_size: 32
  seq_len: 512
optimizer:
  learning_rate: 5e-5
  warmup_fraction: 0.06
  beta2: 0.98
by_task:
  squad: {train.epochs: 2, train.seq_len: 384}
  embedding: {train.epochs: 1, train.batch_size: 64, optimizer.learning_rate: 2e-5}
