"""The posterior of one network for the outcomes and the treatment, from which the remainder is estimated."""
