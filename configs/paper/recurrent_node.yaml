# Recurrent nodes at the scale of Rawal and Miikkulainen (2018), for a GPU.
# Put the Penn Treebank's three word files, as prepared by Mikolov, in data/.
name: paper_recurrent_node
system: recurrent_node
target:
  data: data/ptb.train.txt
  test: data/ptb.test.txt
recurrent_node:
  validation: data/ptb.valid.txt
  unit: words
  window: 35
  units: 540
  dropout: 0.5
  stop_at: 0.25 # ten epochs of the forty
  curves: 100
  playoff: 5
search:
  algorithm: stagnation
  population: 100
  generations: 30
  selector_options: {tournsize: 3}
  mutations: {insert: 0.6, shrink: 0.3, swap: 0.3, remember: 0.1}
  options: {species: 100}
finetune:
  finalists: 1
  trial: 0
  holdout: 0
  epochs: 40
  batch_size: 64
  learning_rate: 4.0e-3
  weight_decay: 0.1
  max_gradient_norm: 1.0
