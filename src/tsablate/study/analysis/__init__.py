"""Compute metrics, verdicts and notices from a study's predictions or external ones."""
