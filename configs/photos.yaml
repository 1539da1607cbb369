# A folder of photos, from networks pretrained on ImageNet: cenas train PHOTOS --budget.macs 5e6
name: photos
source: {model: [timm/mobilenetv3_small_100, timm/mobilenetv3_small_050, scratch]}
target: {size: 192}
expansion: {sizes: [32, 48, 64, 80, 96, 112, 128, 160], steps: 400}
search:
  algorithm: challenge
  population: 6
  offspring: 3
  evaluations: 14
  rungs: [0.4]
  options: {margin: 1.5, patience: 1}
distill:
  teacher: [timm/vit_small_patch14_dinov2.lvd142m, timm/mobilenetv3_large_100]
  views: 2400
  mix: 0.75
  weight: 0.7
# The first seed's recipe. The search changes any of it that you do not set yourself.
finetune:
  epochs: 10
  min_steps: 900
  batch_size: 32
  learning_rate: 1.5e-3
  taught: 0.9
  shift: 0.15
  turn: 20
  zoom: 0.65
  colour: 0.25
  frozen: 0.1
  holdout: 0.25
