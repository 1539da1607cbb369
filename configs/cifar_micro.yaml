# CIFAR-10 from scratch, in half the RAM, flash and MACs of MLPerf Tiny's ResNet-8.
name: cifar_micro
source: {model: scratch}
target: {data: cifar10}
budget: {ram: 27k, flash: 48k, macs: 6.2e6}
# Trials are a small part of the schedule, and would favour too little augmentation.
expansion: {steps: 300, images: 2500, genes: []}
search:
  algorithm: challenge
  population: 4
  offspring: 5
  evaluations: 34
  rungs: [0.4]
  options: {margin: 0.5}
  mutations:
    {resize_stage: 3, resize_group: 3, grow_layer: 1, delete_layer: 1, toggle_separable: 2,
     change_stride: 1, add_bottleneck: 0.5}
distill: {teacher: null}
finetune:
  optimizer: muon
  epochs: 80
  batch_size: 128
  learning_rate: 1.2e-2
  weight_decay: 0.02
  label_smoothing: 0
  shift: 0.07
  holdout: 0.05
  baseline: false
