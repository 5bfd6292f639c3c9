# SMOTE and its alternatives, each against no rebalancing. Trees only, which see one row.
window: 1
weights: {lstm: 0, xgboost: 0.6, lightgbm: 0.4}
primary_metric: balanced_accuracy
define:
  none: {}
  smote: {use_smote: true}
  random_under: {use_smote: true, resampler: random_under}
  class_weights: {class_weight: balanced}
  tuned_threshold: {tune_threshold: true}
  prior_shift: {balance_prior: true}
  smote_calibrated: {use_smote: true, calibration: sigmoid}
comparisons:
  - [smote, none]
  - [random_under, none]
  - [class_weights, none]
  - [tuned_threshold, none]
  - [prior_shift, none]
  - [smote, prior_shift]
  - [smote_calibrated, smote]
