"""Load cleaned bars from files and DataFrames. `prices.read_prices` is the entry point."""
