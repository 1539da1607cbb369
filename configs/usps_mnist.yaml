__include__: mnist_usps
name: usps_mnist
source: {data: usps, epochs: 10}
target: {data: mnist}
distill: {replay: 0}
finetune: {epochs: 7}
