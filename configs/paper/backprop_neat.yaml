# Backprop NEAT at the scale of Ha (2016): five species of twenty, and 600 steps of RMSProp.
name: paper_backprop_neat
system: backprop_neat
target:
  data: spirals
backprop_neat:
  penalty: 0.03
  batches: 600
  rows: 200
  noise: 0
search:
  algorithm: k_medoids
  population: 100
  generations: 20
  crossover_rate: 1
  crossovers: {union: 1}
  mutations: {add_node: 0.2, add_edge: 0.5}
finetune:
  finalists: 1
  holdout: 0
  epochs: 30
  batch_size: 10
  optimizer: rmsprop
  learning_rate: 0.01
  schedule: constant
  weight_decay: 0.1
  label_smoothing: 0
