"""Terms: products of linear, hinge or step functions of single features."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fiddle_ate.runtime.jit import kernel

BASIS_KIND_NAMES = ("linear", "right_hinge", "left_hinge", "right_step", "left_step")
LINEAR, RIGHT_HINGE, LEFT_HINGE, RIGHT_STEP, LEFT_STEP = range(len(BASIS_KIND_NAMES))
MAX_TERM_DEGREE = 4  # three covariates and a level indicator


class BasisFunction(NamedTuple):
    feature: int
    kind: int = LINEAR
    knot: float = 0.0

    @property
    def is_step(self) -> bool:
        return self.kind in (RIGHT_STEP, LEFT_STEP)


type Term = tuple[BasisFunction, ...]

FEATURE_FIELD, KIND_FIELD, KNOT_FIELD = range(len(BasisFunction._fields))  # the last axis of packed terms


def multiply_term(term: Term, function: BasisFunction) -> Term:
    """Return the product of `term` and `function`, in canonical order."""
    return tuple(sorted((*term, function)))


def build_linear_terms(feature_indices: np.ndarray) -> list[Term]:
    """Return the linear term of each of `feature_indices`."""
    return [(BasisFunction(feature),) for feature in feature_indices.tolist()]


def renumber_terms(terms: list[Term], new_indices: Mapping[int, int]) -> list[Term]:
    """Return `terms` with each feature index replaced by its entry in `new_indices`."""
    return [
        tuple(BasisFunction(new_indices[feature], kind, knot) for feature, kind, knot in term)
        for term in terms
    ]


def invert_indices(indices: np.ndarray) -> dict[int, int]:
    """Map each of `indices` to its position."""
    return {index: position for position, index in enumerate(indices.tolist())}


def pack_terms(terms: list[Term]) -> np.ndarray:
    """Return shape (terms, MAX_TERM_DEGREE, 3): feature, kind and knot. Padding has the feature -1."""
    padding = BasisFunction(-1)
    rows = [(*term, *[padding] * (MAX_TERM_DEGREE - len(term))) for term in terms]
    return np.array(rows, np.float32).reshape(len(terms), MAX_TERM_DEGREE, len(padding))


def evaluate_terms(packed_terms: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return shape (terms, n) from the feature `values`, shape (features, n)."""
    products = np.ones((len(packed_terms), values.shape[1]), np.float32)
    _multiply_basis_functions(np.array(packed_terms), np.ascontiguousarray(values), products)
    return products


@kernel
def _multiply_basis_functions(packed_terms: np.ndarray, values: np.ndarray, products: np.ndarray) -> None:
    zero = np.float32(0)
    one = np.float32(1)
    for term in range(len(packed_terms)):
        product = products[term]
        for k in range(packed_terms.shape[1]):
            if packed_terms[term, k, FEATURE_FIELD] >= 0:
                x = values[int(packed_terms[term, k, FEATURE_FIELD])]
                kind = int(packed_terms[term, k, KIND_FIELD])
                knot = packed_terms[term, k, KNOT_FIELD]
                sign = -one if kind == LEFT_HINGE else one
                lower_bound = np.float32(-np.inf) if kind == LINEAR else zero
                if kind < RIGHT_STEP:
                    for i in range(len(x)):
                        product[i] *= max(sign * (x[i] - knot), lower_bound)
                else:
                    right_value = one if kind == RIGHT_STEP else zero
                    left_value = one - right_value
                    for i in range(len(x)):
                        product[i] *= right_value if x[i] > knot else left_value
