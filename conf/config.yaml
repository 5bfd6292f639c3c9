# Precedence, lowest first: these defaults, the experiment, the version, the command line.
defaults:
  - _self_
  - data: nasdaq
  - features: default
  - split: holdout
  - resampler: smote
  - executor: local
  - experiment: null
  - version: null

# Study settings, shared by all versions.
name: null # null is the experiment's name
seeds: 5
first_seed: 0
versions: []
define: {} # inline versions: name -> settings
comparisons: null # [version, baseline] pairs; null compares each version with the first
primary_metric: accuracy
equivalence: null # equivalence margin of the primary metric; null is the metric's default
base: v2.3 # the version that factors and defined versions start from
factors: {}
design: grid
out: null
cache: .tsablate-cache
workers: null
tracking: true # false skips MLflow

# Version settings. The defaults are v2.1.
window: 90
label:
  kind: direction
  horizon: 1
  start: close
  min_move: 0.0
  ties: exclude
  width: 1.0

pooling: separate
use_smote: false
class_weight: none

lstm:
  units: [64, 32]
  dense_units: [64, 32]
  dropout: 0.3
  l2: 0.0
  learning_rate: 2.0e-4
  schedule: constant
  decay_steps: 10000 # null is the number of steps in max_epochs
  decay_alpha: 1.0e-5 # final learning rate as a fraction of learning_rate, as in Keras
  clipnorm: 1.0
  batch_size: 64
  labels_per_pass: 16 # 1 trains each label on a separate window, as in the post
  max_epochs: 20
  patience: 4
xgboost:
  max_depth: 5
  learning_rate: 0.03
  row_subsample: 0.8
  column_subsample: 0.8
  max_rounds: 1000
  patience: 50
  params: {}
lightgbm:
  num_leaves: 31
  learning_rate: 0.03
  row_subsample: 0.8
  column_subsample: 0.8
  max_rounds: 1000
  patience: 50
  params: {}
members: {}

weights:
  lstm: 0.35
  xgboost: 0.40
  lightgbm: 0.25
calibration: none
balance_prior: false
threshold: 0.5
tune_threshold: false

backtest:
  cost_bps: 5.0
  positions: long_short
  enter: 0.0
  exit: 0.0
  min_hold: 1
  size: full
  full_at: 0.05
  carry_bps: 0.0

tune:
  trials: 20
  metric: null # null is the primary metric
  space: {} # setting -> choice(...), range(...) or interval(...)
