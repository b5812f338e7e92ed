"""The result of `estimate`, and `load`."""

from fiddle_ate.results.fit import Fit, load

__all__ = ["Fit", "load"]
