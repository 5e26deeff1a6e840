"""Affine pieces whose coefficients are linear in the decisions, as one sparse matrix."""

import copy
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from pyomo.core.expr.numvalue import NumericValue
from scipy import sparse

from dro_lp.core.arrays import Floats, Ints
from dro_lp.modeling.coefficients import Coefficient, build_terms, decompose_coefficient
from dro_lp.modeling.piecewise import AffineBatch, PiecewiseLinear


class PieceMatrix:
    """The intercept and the slopes of each piece are consecutive rows. The columns are 1 and `symbols`."""

    def __init__(self, pieces: Sequence[PiecewiseLinear]) -> None:
        self.coordinates = sorted({j for piece in pieces for j in piece.slopes})
        rows = [
            decompose_coefficient(coefficient)
            for piece in pieces
            for coefficient in (piece.intercept, *(piece.slopes.get(j, 0.0) for j in self.coordinates))
        ]
        symbols = {0: None} | {key: symbol for row in rows for key, (_, symbol) in row.items()}
        column_of = dict(zip(symbols, range(len(symbols)), strict=True))
        self._symbols: list[NumericValue | None] = list(symbols.values())
        self.symbols = [symbol for symbol in self._symbols if symbol is not None]
        factors = np.array([factor for row in rows for factor, _ in row.values()])
        columns, offsets = [column_of[key] for row in rows for key in row], np.cumsum([0, *map(len, rows)])
        self._matrix = sparse.csr_array((factors, columns, offsets), (len(rows), len(symbols)))
        self._magnitudes = abs(self._matrix)

    def evaluate(self, values: Floats, constant: float = 1.0, *, absolute: bool = False) -> AffineBatch:
        """Return the pieces at `values` of the symbols. With `absolute`, every factor counts as positive."""
        products = (self._magnitudes if absolute else self._matrix) @ np.append(constant, values)
        table = products.reshape(-1, 1 + len(self.coordinates))
        return AffineBatch(self.coordinates, table[:, 1:], table[:, 0])

    def subtract_piece(self, base: int) -> PieceMatrix:
        """Return each piece less piece `base`. Equal terms cancel exactly, unlike those of two sums."""
        width, differences = 1 + len(self.coordinates), copy.copy(self)
        rows = base * width + np.arange(self._matrix.shape[0]) % width
        differences._matrix = self._matrix - self._matrix[rows]
        differences._magnitudes = self._magnitudes + self._magnitudes[rows]
        return differences

    def build_terms(self, pieces: Ints, weights: Floats) -> list[list[Coefficient]]:
        """Return the terms of `weights[k] · (intercept, slopes)` of each piece `pieces[k]`."""
        count, width = weights.shape
        columns, offsets = (pieces[:, None] * width + np.arange(width)).ravel(), np.arange(count + 1) * width
        selection = sparse.csr_array((weights.ravel(), columns, offsets), (count, self._matrix.shape[0]))
        rows = selection @ self._matrix
        terms = build_terms(rows.data.tolist(), map(self._symbols.__getitem__, rows.indices.tolist()))
        return [terms[start:stop] for start, stop in pairwise(rows.indptr.tolist())]
