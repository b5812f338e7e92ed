"""Conditional effects, tests of heterogeneity and effect curves."""
