# A folder of photos, from networks pretrained on ImageNet: cenas train PHOTOS --budget.macs 5e6
name: photos
source: {model: timm/mobilenetv3_small_100}
target: {size: 192}
expansion: {sizes: [64, 96, 112, 128, 160]}
search: {algorithm: surrogate, evaluations: 48, options: {proposals: 24}}
distill:
  teacher: [timm/mobilenetv3_large_100, timm/mobilenetv4_conv_small]
  views: 8000
  mix: 0.75
  weight: 0.4
finetune:
  epochs: 10
  min_steps: 1000
  batch_size: 50
  learning_rate: 1.5e-3
  shift: 0.15
  turn: 20
  zoom: 0.65
  colour: 0.25
  frozen: 0.1
  holdout: 0.2
