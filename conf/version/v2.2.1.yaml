# @package _global_
# v2.2 with some weight moved back to the LSTM.
defaults:
  - v2.2
  - _self_

weights:
  lstm: 0.25
  lightgbm: 0.30
