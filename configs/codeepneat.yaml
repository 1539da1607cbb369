# Blueprints and modules that coevolve, with inherited weights.
name: codeepneat
system: codeepneat
target:
  data: digits
search:
  algorithm: coevolution
  population: 8
  generations: 11
  options: {blueprints: 4, modules: 8, species: 4}
finetune:
  finalists: 2
  epochs: 10
  min_steps: 400
  batch_size: 64
  learning_rate: 1.0e-2
  holdout: 0.2
  flip: false
