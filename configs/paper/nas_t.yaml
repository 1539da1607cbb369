# NAS-T: children inherit weights and are trained. Give it after a task, as a second --config.
expansion: {alphas: inherited, candidate_epochs: 12}
finetune: {epochs: 0, baseline: false}
