# NAS: every candidate is trained from scratch. Give it after a task, as a second --config.
source: {epochs: 0}
expansion: {alphas: scratch, candidate_epochs: 30}
finetune: {epochs: 0, baseline: false}
