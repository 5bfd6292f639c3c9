"""The evaluation of predictions from an external program."""
