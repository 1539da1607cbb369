# Digits need a smaller source and less training, and must not be mirrored.
__include__: cifar_stl
name: mnist_usps
source: {model: convnet_small, data: mnist, epochs: 3, batch_size: 128, flip: false}
target: {data: usps, size: 24}
distill: {views: 120000}
finetune: {epochs: 30, batch_size: 128, learning_rate: 8.0e-3, flip: false}
