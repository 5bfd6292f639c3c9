"""Download of bars from exchanges and Yahoo Finance into CSV files."""
