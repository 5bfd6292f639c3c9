"""The models of the ensemble and the baselines, which implement `ModelAdapter`."""
