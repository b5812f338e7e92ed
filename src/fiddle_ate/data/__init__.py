"""From a table to a dataset: roles, encoding and checks."""
