# wandb sweep configs/sweeps/photos.yaml, then PHOTOS=path/to/photos wandb agent SWEEP
# The fine-tuning recipe for your photos. Two finalists are kept, so that they are validated.
program: cenas
method: bayes
run_cap: 20
metric: {name: model/validation, goal: maximize}
parameters:
  finetune.learning_rate: {distribution: log_uniform_values, min: 0.0003, max: 0.01}
  finetune.shift: {distribution: uniform, min: 0.0, max: 0.25}
  distill.weight: {values: [0.2, 0.4, 0.7]}
command:
  - ${env}
  - cenas
  - train
  - ${envvar:PHOTOS}
  - --budget.macs=5e6
  - --finetune.finalists=2
  - --finetune.keep=2
  - --finetune.holdout=0.2
  - ${args}
