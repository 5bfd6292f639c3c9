# @package _global_
# v2.3 shifted to a 50:50 prior: SMOTE's effect on the threshold, without synthetic rows.
defaults:
  - v2.3
  - _self_

balance_prior: true
