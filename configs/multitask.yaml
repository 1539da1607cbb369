# Small data sets that share modules, each with its own route and head.
name: multitask
system: multitask
target:
  data: [digits, fonts]
search:
  algorithm: challenge
  offspring: 3
  generations: 6
multitask:
  epochs: 10
  inherited_epochs: 2
finetune:
  finalists: 1
  epochs: 10
  min_steps: 400
  batch_size: 20
  learning_rate: 1.0e-2
  holdout: 0.2
