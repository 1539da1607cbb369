# CoDeepNEAT on CIFAR-10, at a size that one core searches in minutes.
name: codeepneat_cifar
system: codeepneat
target: {data: cifar10, size: 16}
budget: {macs: 2.5e6}
minutes: 5
search_share: 0.78
codeepneat:
  images: 3000
  epochs: 3
  inherited_epochs: 6
  inherited_rate: 0.5
  width: 12
search:
  algorithm: coevolution
  population: 32
  offspring: 4
  evaluations: 1000
  rungs: [0.25]
  options: {blueprints: 3, modules: 8, species: 4}
finetune:
  finalists: 1
  epochs: 2
  optimizer: muon
  batch_size: 64
  learning_rate: 1.0e-2
