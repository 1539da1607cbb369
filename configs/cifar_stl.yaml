# The default method. The other three tasks change the data and parts of the training recipe.
name: cifar_stl
source: {model: convnet, data: cifar10, epochs: 24, batch_size: 512, learning_rate: 6.0e-3}
target: {data: stl10}
budget: {params: 135000}
# Trials are a small part of these long schedules, and would favour too little augmentation.
expansion: {steps: 60, genes: []}
search: {algorithm: challenge, population: 4, offspring: 3, evaluations: 10, rungs: [0.4]}
distill: {views: 800000, replay: 0.5}
finetune: {epochs: 170, batch_size: 512, learning_rate: 5.0e-3}
