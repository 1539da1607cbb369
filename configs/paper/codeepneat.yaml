# CoDeepNEAT on CIFAR-10: 50 modules, and 20 blueprints assembled four times each. It needs GPUs.
name: paper-codeepneat
system: codeepneat
target:
  data: cifar10
search:
  algorithm: coevolution
  population: 80
  generations: 50
  options: {blueprints: 20, modules: 50, species: 4}
codeepneat:
  inherit: false
  epochs: 8
  images: null
  width: 50
  depth: 1
  growth: 0
finetune:
  finalists: 4
  epochs: 300
  batch_size: 128
  learning_rate: 2.0e-3
