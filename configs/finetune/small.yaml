# What `finetune` lays over the family's recipe for a model up to 256 wide, which needs a far higher rate than a paper's.
# Such a model also gets no more dropout than it was pretrained with.
train:
  epochs: 4
  batch_size: 32
optimizer:
  learning_rate: 3e-4
  clip_norm: 1.0
by_task:
  tagging: {train.epochs: 10, optimizer.learning_rate: 6e-4}
  embedding: {train.batch_size: 64}
