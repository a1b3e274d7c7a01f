# What `finetune` uses for an XLNet.
extends: finetune/bert
optimizer:
  learning_rate: 2e-5
by_task:
  mnli: {train.batch_size: 128}
  stsb: {train.epochs: 7, optimizer.learning_rate: 5e-5}
  squad: {train.batch_size: 24, train.seq_len: 512, task.max_answer: 64}
