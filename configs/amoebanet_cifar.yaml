# AmoebaNet on CIFAR-10, at a size that one core searches in minutes.
name: amoebanet_cifar
system: amoebanet
target: {data: cifar10, size: 16}
minutes: 5
search_share: 0.75
amoebanet:
  images: 2000
  epochs: 3
  inherited_epochs: 3
  inherited_rate: 0.5
  final_repeats: 1
  final_width: 8
search:
  algorithm: aging
  population: 4
  evaluations: 1000
  rungs: [0.25]
finetune:
  finalists: 1
  batch_size: 64
  learning_rate: 2.0e-2
