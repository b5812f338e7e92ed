"""The state of a finished fit, from which every analysis is computed."""

from dataclasses import dataclass

from fiddle_ate.data.sample import Sample
from fiddle_ate.errors import InputError
from fiddle_ate.inference.arms.balance_sums import BalanceSums
from fiddle_ate.inference.design import Design
from fiddle_ate.messages import inference as messages
from fiddle_ate.nuisance.results import Nuisances


@dataclass(frozen=True, eq=False)
class FitState:
    """The analyzed rows, their out-of-fold predictions, and the design that turns these into scores."""

    sample: Sample
    nuisances: Nuisances
    balance: BalanceSums | None  # None where the design has no balance
    design: Design

    def require_analysis(self, name: str) -> None:
        """Raise an `InputError` unless the design supports the method `name` of `Fit`."""
        metadata = self.design.metadata
        if name not in metadata.analyses:
            raise InputError(
                messages.analysis_not_in_design(
                    analysis=name, design=metadata.name, supported=tuple(sorted(metadata.analyses))
                )
            )

    def get_balance_sums(self) -> BalanceSums:
        """Return `balance`, for an analysis that only a design with balance supports."""
        assert self.balance is not None
        return self.balance
