"""Saved forecasters: their files, input loading, and prediction."""
