"""The models that are fitted in each fold."""
