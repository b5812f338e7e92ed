"""The checks of the encoded covariates that precede training. `audit` runs them all."""
