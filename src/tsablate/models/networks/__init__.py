"""The training loop of all Keras networks, and the adapter of the user's networks."""
