"""Confidence intervals and verdicts from arrays, with no dependence on prices, models or text."""
