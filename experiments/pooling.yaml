# One model for all markets, against one per market. Name the markets with data.markets=.
define:
  separate: {pooling: separate}
  shared: {pooling: shared}
comparisons:
  - [shared, separate]
