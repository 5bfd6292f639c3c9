"""Hyperparameter search on validation rows. No test row is passed to this package."""
