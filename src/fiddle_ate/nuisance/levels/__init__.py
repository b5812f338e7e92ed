"""Random effects for the levels of covariates such as site, school or physician."""
