name: cifar_stl
source: {model: convnet, data: cifar10, epochs: 30, batch_size: 512}
target: {data: stl10}
budget: {params: 135000}
search: {algorithm: surrogate, evaluations: 120}
distill: {views: 1000000, replay: 0.5, temperature: 1}
finetune: {epochs: 90, batch_size: 256}
