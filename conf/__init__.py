"""The Hydra config groups, packaged so that they are available in any working directory."""
