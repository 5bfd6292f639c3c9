"""Features, labels, windows, splits and resampling."""
