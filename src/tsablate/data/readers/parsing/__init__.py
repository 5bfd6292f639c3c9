"""Parsers of files, tables, headers, numbers and times."""
