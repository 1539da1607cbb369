# wandb sweep configs/sweeps/demo.yaml
# The fine-tuning recipe of the demo. Two finalists are kept, so that they are validated.
program: cenas
method: bayes
run_cap: 20
metric: {name: model/validation, goal: maximize}
parameters:
  finetune.learning_rate: {distribution: log_uniform_values, min: 0.0005, max: 0.02}
  finetune.weight_decay: {distribution: log_uniform_values, min: 0.001, max: 0.3}
  distill.weight: {distribution: uniform, min: 0.0, max: 1.0}
command: ["${env}", cenas, train, --config=demo, --finetune.keep=2, "${args}"]
