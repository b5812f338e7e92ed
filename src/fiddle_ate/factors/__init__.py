"""Factors by diversified projection: their number, weights and rotation."""
