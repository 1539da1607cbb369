name: run
system: cenas
out: run
seed: 0
minutes: null
data_dir: data
cache_dir: /elsewhere/cache/cenas
target:
  data: photos
  test: null
  size: 16
  per_class: null
  unlabelled: null
budget:
  macs: null
  params: 2500.0
  latency_ms: null
  ram: null
  flash: 30000.0
search:
  algorithm: aging
  population: 2
  generations: null
  evaluations: 4
  objectives:
  - fitness
  reference: null
  offspring: null
  batch: 1
  rungs: []
  selector: null
  selector_options: {}
  crossover_rate: null
  mutation_rate: null
  mutations: {}
  crossovers: {}
  adaptive: null
  options: {}
finetune:
  epochs: 10.0
  min_steps: 150
  batch_size: 16
  optimizer: adamw
  learning_rate: 0.004
  schedule: linear
  weight_decay: 0.05
  max_gradient_norm: null
  label_smoothing: 0.1
  shift: 0.1
  flip: false
  flip_vertical: false
  turn: 0.0
  zoom: 0.0
  colour: 0.0
  balance: true
  bf16: false
  finalists: 1
  keep: 1
  trial: 0.05
  holdout: 0.1
  baseline: false
  frozen: 0.0
  mix: 0.0
trainer:
  accelerator: cpu
wandb:
  mode: null
  project: cenas
ray:
  address: null
explicit:
- budget.flash
- budget.params
- distill.teacher
- finetune.baseline
- finetune.batch_size
- finetune.bf16
- finetune.epochs
- finetune.finalists
- finetune.flip
- finetune.min_steps
- out
- search.algorithm
- search.evaluations
- search.population
- source.batch_size
- source.bf16
- source.classes
- source.data
- source.epochs
- source.flip
- source.model
- target.data
- target.size
- trainer.accelerator
retrain: null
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
  flip_vertical: false
  turn: 0.0
  zoom: 0.0
  colour: 0.0
  balance: true
  bf16: false
  model: convnet_tiny
  data: digits
  classes:
  - '5'
  - '6'
  - '7'
  - '8'
  - '9'
expansion:
  alphas: solved
  repair: true
  sizes: []
  images: 1000
  steps: 400
  genes:
  - learning_rate
  - taught
  - frozen
  - shift
  - flip
  - flip_vertical
  - turn
  - zoom
  - colour
  - mix
distill:
  teacher: null
