# A simulated market with a momentum signal of known accuracy.
path: null
markets: null
synthetic:
  bars: 30000
  best_accuracy: 0.6
  seed: 0
  markets: 1
