# CoDeepNEAT on CIFAR-10, at a size that one core searches in minutes.
name: codeepneat_cifar
system: codeepneat
target: {data: cifar10, size: 16}
minutes: 3
codeepneat:
  images: 1500
  epochs: 2
  inherited_epochs: 2
  inherited_rate: 0.5
search:
  algorithm: coevolution
  population: 8
  evaluations: 1000
  rungs: [0.5]
  options: {blueprints: 4, modules: 8, species: 4}
finetune:
  finalists: 1
  batch_size: 64
  learning_rate: 1.0e-2
