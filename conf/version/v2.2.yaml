# @package _global_
# The post's four changes at once: regularisation, schedule, SMOTE and weights.
defaults:
  - v2.3_smote
  - _self_

weights:
  lstm: 0.20
  xgboost: 0.45
  lightgbm: 0.35
