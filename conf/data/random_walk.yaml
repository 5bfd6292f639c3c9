# A simulated market with unpredictable returns.
defaults:
  - synthetic
  - _self_

synthetic:
  best_accuracy: 0.5
