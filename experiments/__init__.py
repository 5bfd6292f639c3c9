"""One YAML file per experiment, packaged so that they are available in any working directory."""
