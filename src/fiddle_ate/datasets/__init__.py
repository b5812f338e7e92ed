"""Simulated studies whose true effects are known."""

from fiddle_ate.datasets.registry import bariatric_registry
from fiddle_ate.datasets.simulation import SimulatedStudy, factor_study

__all__ = ["SimulatedStudy", "bariatric_registry", "factor_study"]
