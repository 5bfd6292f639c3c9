"""The SMOTE family, on training rows only."""
