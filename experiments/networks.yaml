# The LSTM against two other networks, each alone. Their functions are in networks.py.
define:
  lstm:
    weights: {lstm: 1, xgboost: 0, lightgbm: 0}
  gru:
    members: {gru: {network: tsablate.experiments.networks.gru}}
    weights: {lstm: 0, xgboost: 0, lightgbm: 0, gru: 1}
  cnn:
    members: {cnn: {network: tsablate.experiments.networks.convolutional}}
    weights: {lstm: 0, xgboost: 0, lightgbm: 0, cnn: 1}
comparisons:
  - [gru, lstm]
  - [cnn, lstm]
