"""Metrics, and statistical inference on their differences.

`metrics` computes the metrics of each run, and `inference` computes confidence intervals from
arrays. `comparisons` is the entry point that calls both; `explanations` formats the results.
"""
