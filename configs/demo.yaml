# Digits drawn in fonts to handwritten ones. It needs no download.
name: demo
source: {model: convnet_small, data: fonts, epochs: 5, batch_size: 64, flip: false}
target: {data: digits, size: 16}
budget: {params: 60000}
search: {algorithm: surrogate, evaluations: 60}
distill: {views: 10000}
finetune: {epochs: 15, batch_size: 64, flip: false}
