"""The ridge regression that corrects the stacked models for many weak confounders."""
