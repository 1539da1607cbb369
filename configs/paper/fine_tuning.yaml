# The source, plainly fine-tuned. Give it after a task, as a second --config.
search: {population: 1, generations: 0}
finetune: {baseline: false}
