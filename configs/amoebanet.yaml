# NASNet cells by aging evolution, with inherited weights.
name: amoebanet
system: amoebanet
target:
  data: digits
search:
  algorithm: aging
  population: 8
  evaluations: 40
finetune:
  finalists: 1
  epochs: 10
  min_steps: 400
  batch_size: 64
  learning_rate: 2.0e-2
  holdout: 0.2
  flip: false
