functions:
  - tsablate.samples.indicators.regimes
  - tsablate.samples.indicators.states
