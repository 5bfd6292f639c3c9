# The alternatives at an imbalance ratio near 10 on hourly Bitcoin's training rows.
defaults:
  - alternatives
  - _self_

label:
  min_move: 0.0065
