"""Read, validate, download and simulate bars."""
