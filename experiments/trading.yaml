# Always in the market, against a no-trade band tuned on validation rows. Both use the same fits.
primary_metric: sharpe
define:
  always_in: {}
  band:
    tune:
      trials: 50
      metric: sharpe
      space:
        backtest.enter: tag(log, interval(0.001, 0.1))
        backtest.exit: interval(-0.05, 0)
comparisons:
  - [band, always_in]
