"""Scores, estimates, variances and intervals, and the protocol by which a design supplies its scores."""
