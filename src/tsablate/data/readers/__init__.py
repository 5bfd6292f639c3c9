"""Parsing of price files and DataFrames into rows of numbers and times, before cleaning."""
