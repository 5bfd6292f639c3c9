functions:
  - tsablate.samples.indicators.technical
