"""The table layout of each record type: headings, rounding and notes."""
