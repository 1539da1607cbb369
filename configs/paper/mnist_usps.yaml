__include__: paper/cifar_stl
name: paper-mnist_usps
source: {data: mnist}
target: {data: usps}
