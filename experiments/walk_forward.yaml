# The default study, retrained before each of four test periods.
defaults:
  - post
  - _self_

split: walk_forward
seeds: 3
