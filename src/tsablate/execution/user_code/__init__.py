"""Import the user's functions and classes, and fingerprint their source code."""
