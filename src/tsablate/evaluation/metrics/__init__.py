"""The metric definitions, and their computation from predictions and backtests."""
