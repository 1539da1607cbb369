name: run
system: cenas
out: run
seed: 0
minutes: null
data_dir: data
cache_dir: ~/.cache/cenas
source:
  epochs: 3.0
  min_steps: 0
  batch_size: 64
  optimizer: adamw
  learning_rate: 0.004
  schedule: linear
  weight_decay: 0.05
  max_gradient_norm: null
  label_smoothing: 0.1
  shift: 0.1
  flip: false
  bf16: false
  model: convnet_tiny
  data: digits
  classes:
  - '5'
  - '6'
  - '7'
  - '8'
  - '9'
target:
  data: photos
  test: null
  size: 16
  per_class: null
budget:
  macs: null
  params: 3000.0
  latency_ms: null
search:
  algorithm: aging
  population: 3
  generations: null
  evaluations: 4
  objectives:
  - fitness
  - min:macs
  reference: null
  offspring: null
  batch: 1
  selector: null
  selector_options: {}
  crossover_rate: null
  mutation_rate: null
  mutations: {}
  crossovers: {}
  adaptive: null
  options: {}
expansion:
  alphas: solved
  sizes: []
  images: 1000
  candidate_epochs: 0.0
amoebanet:
  epochs: 3.0
  inherit: true
  inherited_epochs: 1.0
  inherited_rate: 0.3
  images: 1000
  size: 32
  width: 8
  repeats: 1
  final_repeats: 2
  final_width: 16
codeepneat:
  epochs: 3.0
  inherit: true
  inherited_epochs: 1.0
  inherited_rate: 0.3
  images: 1000
  size: 32
  width: 8
  depth: 3
  growth: 4
backprop_neat:
  label: null
  columns: null
  penalty: 0.03
  batches: 200
  rows: 2000
  noise: 0.08
recurrent_node:
  unit: characters
  vocabulary: 10000
  validation: null
  steps: null
  window: 32
  units: 128
  dropout: 0.2
  proxy_units: 32
  proxy_vocabulary: 1000
  proxy_batches: 200
  baseline_rates:
  - 0.5
  - 1.0
  - 2.0
multitask:
  epochs: 3.0
  inherit: true
  inherited_epochs: 1.0
  inherited_rate: 0.3
  images: 200
  size: 32
  width: 48
  modules: 4
  align_classes: true
  upright:
  - digits
  - fonts
  - mnist
  - usps
distill:
  teacher: null
  views: 100000
  mix: 0.5
  replay: 0.0
  weight: 0.7
finetune:
  epochs: 20.0
  min_steps: 0
  batch_size: 16
  optimizer: adamw
  learning_rate: 0.004
  schedule: linear
  weight_decay: 0.05
  max_gradient_norm: null
  label_smoothing: 0.1
  shift: 0.1
  flip: false
  bf16: false
  finalists: 1
  keep: 1
  trial: 0.05
  holdout: 0.1
  baseline: true
trainer:
  accelerator: cpu
wandb:
  mode: null
  project: cenas
ray:
  address: null
