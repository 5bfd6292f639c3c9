"""Plan a study's fits, run them, and return an immutable result. Start at `workflow`."""
