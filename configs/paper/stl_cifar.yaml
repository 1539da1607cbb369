__include__: paper/cifar_stl
name: paper-stl_cifar
source: {data: stl10}
target: {data: cifar10}
