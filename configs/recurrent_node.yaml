# A recurrent node for text or music, against an LSTM of the same size.
# Your own data: --target.data book.txt, or --target.data pieces.json
name: recurrent_node
system: recurrent_node
target:
  data: python_help
recurrent_node:
  units: 64
  window: 24
  dropout: 0.1
  proxy_units: 32
  stop_at: 0.25
search:
  algorithm: stagnation
  population: 16
  generations: 4
  crossover_rate: 0.5
  mutation_rate: 0.3
  adaptive: true
  selector_options: {tournsize: 4}
finetune:
  finalists: 1
  trial: 0
  epochs: 1
  min_steps: 500
  batch_size: 32
  learning_rate: 2.0e-2
  weight_decay: 0.1
  max_gradient_norm: 1.0
