"""What the analyses of a discrete treatment that is ignorable given the covariates have in common."""
