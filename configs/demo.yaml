# Digits drawn in fonts to handwritten ones. It needs no download.
name: demo
source: {model: convnet_small, data: fonts, epochs: 5, batch_size: 64, flip: false}
target: {data: digits, size: 16}
budget: {params: 60000}
expansion: {steps: 40, genes: [learning_rate, shift]}
search: {algorithm: challenge, population: 4, offspring: 2, evaluations: 7, rungs: [0.5]}
distill: {views: 10000}
finetune: {epochs: 12, batch_size: 64, flip: false}
