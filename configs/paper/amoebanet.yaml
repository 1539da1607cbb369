# Real et al. (2019) on CIFAR-10: 20,000 models of 25 epochs each. It needs a cluster of GPUs.
name: paper-amoebanet
system: amoebanet
target:
  data: cifar10
search:
  algorithm: aging
  population: 100
  evaluations: 20000
  selector_options: {tournsize: 25}
amoebanet:
  inherit: false
  epochs: 25
  images: null
  repeats: 3
  width: 24
  final_repeats: 6
  final_width: 36
finetune:
  finalists: 1
  epochs: 600
  batch_size: 128
  shift: 0.125
