"""Log studies and their models to MLflow, and serve its UI."""
