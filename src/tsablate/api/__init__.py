"""The public functions and result types. The CLI commands call them."""
