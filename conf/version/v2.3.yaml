# @package _global_
# v2.1 with stronger regularisation and a cosine schedule.
lstm:
  dropout: 0.4
  l2: 0.01
  schedule: cosine
