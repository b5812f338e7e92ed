"""Diagnostics of an estimate: overlap, balance, selection, model fit and findings."""
