"""Position rules, accounts and portfolios: from probabilities to equity curves."""
