# NEAT topologies trained by backpropagation, on spirals, circles, xor or gaussians.
# Your own data: --target.data table.csv, with columns of numbers and one headed label.
name: backprop_neat
system: backprop_neat
target:
  data: spirals
budget:
  params: 80 # connections; raise it for a table with many columns or classes
backprop_neat:
  penalty: 0.007
  batches: 150
search:
  algorithm: k_medoids
  population: 100
  generations: 30
  crossover_rate: 0.2
  mutations: {add_unit: 3, add_edge: 2, add_node: 1, change_kind: 1, remove_edge: 1}
finetune:
  finalists: 1
  holdout: 0
  epochs: 10
  min_steps: 500
  batch_size: 48
  learning_rate: 0.1
  weight_decay: 0.0
  label_smoothing: 0.0
