"""Parsers of cells: text encodings, numbers, dates and durations."""
