"""The built-in feature functions. Configs and stored studies reference this module path."""
