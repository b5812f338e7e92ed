"""From the user's columns to matrix columns."""
