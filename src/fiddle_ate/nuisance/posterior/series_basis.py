"""Families of nearly orthonormal functions of the features' ranks, for the series regression."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import ndtri

BIN_COUNT = 1024  # of each feature's ranks
RELEVANCE_BIN_COUNT = 32
MAX_FEATURE_COUNT = 48
# The sizes at which each family is tested, and the number of leading features that it may use.
CURVE_DEGREES = (4, 8, 12)
PRODUCT_FEATURE_COUNTS = (8, 16, 24, 32)
LINE_FREQUENCIES, LINE_FEATURE_COUNT = (16, 32, 64, 128), 8
SURFACE_FREQUENCIES, SURFACE_FEATURE_COUNT = (6, 9, 13, 18), 4

# The rows of `_TABLE`: cosines from frequency 0, polynomials from degree 0, and the normal score.
_POLYNOMIAL_OFFSET = max(LINE_FREQUENCIES) + 1
_NORMAL_SCORE_INDEX = _POLYNOMIAL_OFFSET + max(CURVE_DEGREES) + 1


def _build_table() -> np.ndarray:
    ranks = (np.arange(BIN_COUNT) + 0.5) / BIN_COUNT
    cosines = np.cos(np.pi * np.outer(np.arange(_POLYNOMIAL_OFFSET), ranks))
    table = np.vstack([cosines, legvander(2 * ranks - 1, max(CURVE_DEGREES)).T, ndtri(ranks)])
    return (table / np.sqrt(np.square(table).mean(1, keepdims=True))).astype(np.float32)


_TABLE = _build_table()


class FunctionFamily(NamedTuple):
    """Each function is the product of two univariate ones, of which the second may be constant."""

    functions: np.ndarray  # (functions, 2, 2): for each of the two, its feature and its row of `_TABLE`
    groups: frozenset[int | str]  # families that share a group are alternatives


@dataclass(frozen=True, eq=False)
class RankedFeatures:
    bins: np.ndarray  # (features, n): the bin of each mid-rank, with the most relevant feature first

    @classmethod
    def from_values(cls, values: np.ndarray, relevance: np.ndarray, prediction: np.ndarray) -> RankedFeatures:
        """Order `values`, shape (n, d), by `relevance` plus the share of `prediction` that each explains."""
        row_count = len(values)
        prediction = prediction - prediction.mean()
        bins = np.empty(values.T.shape, np.int16)
        explained = np.zeros(len(bins))
        for feature, column in enumerate(values.T):
            _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
            bins[feature] = ((counts.cumsum() - counts / 2) * (BIN_COUNT / row_count))[codes]
            coarse_bins = bins[feature] // (BIN_COUNT // RELEVANCE_BIN_COUNT)
            sums = np.bincount(coarse_bins, prediction)
            explained[feature] = (np.square(sums) / np.maximum(np.bincount(coarse_bins), 1)).sum()
        scores = relevance + explained / max(prediction @ prediction, np.finfo(float).tiny)
        return cls(bins[np.argsort(-scores, kind="stable")[:MAX_FEATURE_COUNT]])

    def evaluate_functions(self, functions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return shape (functions, rows), in float32."""
        factors, indices = np.unique(functions.reshape(-1, 2), axis=0, return_inverse=True)
        values = _TABLE[factors[:, 1:], self.bins[:, rows][factors[:, 0]]]
        first, second = indices.reshape(-1, 2).T
        return values[first] * values[second]

    def list_families(self, max_size: int) -> list[FunctionFamily]:
        return [
            family for family in self._generate_families(max_size) if 0 < len(family.functions) <= max_size
        ]

    def _generate_families(self, max_size: int) -> Iterator[FunctionFamily]:
        """Yield curves in all features, products in pairs, and fine detail along one feature or over two."""
        continuous = [
            feature for feature, bins in enumerate(self.bins) if len(np.unique(bins)) > max(CURVE_DEGREES)
        ]
        for max_degree in CURVE_DEGREES:
            yield _build_family(
                [
                    ((feature, _POLYNOMIAL_OFFSET + degree), (0, 0))
                    for feature in continuous[: max_size // max_degree]
                    for degree in range(1, max_degree + 1)
                ],
                "curves",
            )
        for count in sorted({min(count, len(self.bins)) for count in PRODUCT_FEATURE_COUNTS}):
            factors = [(feature, _NORMAL_SCORE_INDEX) for feature in range(count)]
            yield _build_family(list(combinations(factors, 2)), "products")
        for feature in continuous[:LINE_FEATURE_COUNT]:
            for limit in LINE_FREQUENCIES:
                yield _build_family([((feature, j), (0, 0)) for j in range(1, limit + 1)], feature)
        for first, second in combinations(continuous[:SURFACE_FEATURE_COUNT], 2):
            for limit in SURFACE_FREQUENCIES:
                frequencies = np.argwhere(np.hypot(*np.ogrid[: limit + 1, : limit + 1]) <= limit)[1:].tolist()
                yield _build_family([((first, j), (second, k)) for j, k in frequencies], first, second)


def _build_family(
    functions: list[tuple[tuple[int, int], tuple[int, int]]], *groups: int | str
) -> FunctionFamily:
    return FunctionFamily(np.array(functions, np.intp), frozenset(groups))
