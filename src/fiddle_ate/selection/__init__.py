"""Screening and forward search: the selection of the features that the learners receive."""
