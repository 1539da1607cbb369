__include__: paper/cifar_stl
name: paper-usps_mnist
source: {data: usps}
target: {data: mnist}
