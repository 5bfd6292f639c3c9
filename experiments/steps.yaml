# The post's other changes, one at a time, and a cosine schedule that spans the training run.
versions: [v2.1, regularised, v2.3, new_weights, short_constant, short_decay]
define:
  regularised: {lstm.schedule: constant}
  new_weights: {weights: {lstm: 0.20, xgboost: 0.45, lightgbm: 0.35}}
  # Early stopping would end a run long before its schedule, so both train all of 8 epochs.
  short_constant:
    lstm: {schedule: constant, max_epochs: 8, patience: 8}
  short_decay:
    lstm: {decay_steps: null, max_epochs: 8, patience: 8}
comparisons:
  - [new_weights, v2.3]
  - [regularised, v2.1]
  - [v2.3, regularised] # the post's schedule
  - [short_decay, short_constant]
primary_metric: accuracy
