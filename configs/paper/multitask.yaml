# Routing evolution at length, with no use of class names. The paper's tasks are Omniglot's
# alphabets: to use those, list a folder for each in target.data.
name: paper-multitask
system: multitask
target:
  data: [mnist, usps, cifar10, stl10]
  per_class: 20
search:
  algorithm: challenge
  offspring: 1
  generations: 120
multitask:
  width: 64
  align_classes: false
  epochs: 25
  inherited_epochs: 25
finetune:
  finalists: 1
  epochs: 100
  batch_size: 20
  learning_rate: 1.0e-2
  holdout: 0.3
