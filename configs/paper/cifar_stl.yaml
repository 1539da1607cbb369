# The CENAS paper's method and recipe. The other three tasks change only the data.
name: paper-cifar_stl
source:
  <<: &recipe
    batch_size: 32
    optimizer: rmsprop
    learning_rate: 1.0e-4
    schedule: constant
    weight_decay: 0
    label_smoothing: 0
    shift: 0
    flip: false
    balance: false
  model: cifarnet
  data: cifar10
  epochs: 100
target: {data: stl10, size: 32}
expansion: {alphas: evolved, images: null}
search: {algorithm: paper, population: 10, generations: 100}
distill: {teacher: null}
finetune:
  <<: *recipe
  epochs: 30
  finalists: 10
  keep: 5
  trial: 0
  holdout: 0
