__include__: cifar_stl
name: stl_cifar
source: {data: stl10, epochs: 40}
target: {data: cifar10}
distill: {replay: 0}
finetune: {epochs: 38, learning_rate: 8.0e-3}
