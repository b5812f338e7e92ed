"""The wide covariate matrix, whose one primitive is a map over its row blocks in a fixed order."""
