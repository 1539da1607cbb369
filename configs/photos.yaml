name: photos
source: {model: [timm/mobilenetv3_small_100, timm/mobilenetv3_small_050]}
target: {size: 160}
expansion: {sizes: [64, 80, 96, 112, 128, 160]}
search: {algorithm: surrogate, evaluations: 100}
distill: {teacher: timm/mobilenetv3_large_100, views: 4000, temperature: 1}
finetune: {epochs: 10, min_steps: 600, batch_size: 50, learning_rate: 2e-3, finalists: 1}
