functions:
  - tsablate.samples.indicators.technical
  - tsablate.samples.indicators.regimes
