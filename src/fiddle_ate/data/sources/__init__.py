"""The covariates, in memory or streamed."""
