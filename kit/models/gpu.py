"""An input matrix for LightGBM's OpenCL device, which accepts at most 256 bins per column."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from kit.features.matrices import TreeMatrix
from kit.io.inputs import Inputs, join_columns

_MAX_LEVELS = 254  # LightGBM adds a bin for NaN, and one as the feature group's offset.
_MAX_CHUNKS = 32


class SplitCategoryMatrix(TreeMatrix):
    """A `TreeMatrix` in which no categorical column has more than 254 levels.

    The levels of a larger column are sorted by frequency and divided into chunks of 254. Each
    chunk is a column, which is NaN for the levels of other chunks. Levels beyond 32 chunks are
    encoded by their base-254 digits, so they stay distinct while the width stays bounded.

    Parameters
    ----------
    min_count : int, default=3
        In a column that is split, levels with fewer training rows become NaN. This is LightGBM's
        `min_data_in_bin`, which has the same effect on the CPU.

    Attributes
    ----------
    names_ : list of str
        The input columns.
    source_indices_ : ndarray of shape (n_output_columns,)
        The index in `names_` of each output column.
    categorical_ : list of int
        The indices of the categorical output columns.
    """

    def __init__(self, min_count: int = 3) -> None:
        self.min_count = min_count

    def fit(self, X: Inputs, y: object = None) -> Self:
        """Learn the levels and their frequencies; `y` is ignored."""
        super().fit(X)
        matrix = super().transform(X)
        self.code_tables_: dict[int, np.ndarray] = {}
        widths = np.ones(len(self.names_), int)
        for index in self.categorical_:
            counts = np.bincount(_get_codes(matrix, index) + 1)[1:]
            if len(counts) > _MAX_LEVELS:
                self.code_tables_[index] = _build_code_table(counts, self.min_count)
                widths[index] = self.code_tables_[index].shape[1]
        self.source_indices_ = np.repeat(np.arange(len(widths)), widths)
        is_categorical = np.isin(self.source_indices_, self.categorical_)
        self.categorical_ = np.flatnonzero(is_categorical).tolist()
        return self

    def _get_output_names(self, input_names: list[str]) -> list[str]:
        return [input_names[index] for index in self.source_indices_]

    def transform(self, X: Inputs) -> np.ndarray | sparse.csr_matrix:
        """Return a matrix of shape (n_rows, n_output_columns), sparse if any input is."""
        matrix, blocks, start = super().transform(X), [], 0
        for index, code_table in self.code_tables_.items():
            blocks += [matrix[:, start:index], code_table[_get_codes(matrix, index)]]
            start = index + 1
        blocks = [block for block in (*blocks, matrix[:, start:]) if block.shape[1]]
        if sparse.issparse(matrix):
            return sparse.hstack(list(map(sparse.csr_matrix, blocks)), format="csr")
        return join_columns(blocks)


def _get_codes(matrix: Any, index: int) -> np.ndarray:
    """Return a categorical column as integers, with -1 for NaN."""
    column = matrix[:, index]
    values = column.toarray().ravel() if sparse.issparse(column) else column
    return np.nan_to_num(values, nan=-1).astype(int)


def _build_code_table(counts: np.ndarray, min_count: int) -> np.ndarray:
    """Return each level's output row, and a last row of NaN for the code -1."""
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= min_count)]
    frequent, rare = np.split(order, [_MAX_CHUNKS * _MAX_LEVELS])
    chunks, codes = np.divmod(np.arange(len(frequent)), _MAX_LEVELS)
    digits, quotients = list[np.ndarray](), np.arange(len(rare))
    while len(rare) and (not digits or quotients.any()):
        quotients, remainders = np.divmod(quotients, _MAX_LEVELS)
        digits.append(remainders)
    width = chunks.max(initial=0) + 1 + len(digits)
    code_table = np.full((len(counts) + 1, width), np.nan, np.float32)
    code_table[frequent, chunks] = codes
    for column, remainders in enumerate(digits, _MAX_CHUNKS):
        code_table[rare, column] = remainders
    return code_table
