# CifarNet trained on the target alone. Give it after a task, as a second --config.
__include__: paper/fine_tuning
source: {epochs: 0}
expansion: {alphas: scratch}
