"""The builders of the report's sections. Each yields no blocks if it does not apply."""
