"""Missing covariate values: which of them leave confounding, and the models that remove it."""
