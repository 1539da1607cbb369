# wandb sweep configs/sweeps/algorithms.yaml
# Search algorithms at equal cost over three seeds. Trials with one seed share a source.
program: cenas
method: grid
metric: {name: search/best_fitness, goal: maximize}
parameters:
  search.algorithm: {values: [surrogate, aging, eaMuPlusLambda, random]}
  seed: {values: [0, 1, 2]}
command: ["${env}", cenas, train, --config=demo, --search.evaluations=100, "${args}"]
