"""Splitting, stacking, corrections and calibration: from tasks to out-of-fold predictions."""
