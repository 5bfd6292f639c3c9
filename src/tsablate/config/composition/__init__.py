"""Composition of the YAML config files and the command-line overrides into settings."""
