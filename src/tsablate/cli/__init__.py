"""The CLI: the argument parser, and a module per command that calls the API and prints results."""
