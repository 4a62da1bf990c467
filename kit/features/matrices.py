"""Preprocessors that convert any `X` to the float32 matrix that a model requires."""

from collections.abc import Iterator, Mapping
from itertools import islice, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from kit.features.base import Transformer
from kit.features.columns import count_levels, encode_levels, require_columns
from kit.features.outliers import find_outlier_bounds
from kit.io.column_types import as_numbers
from kit.io.inputs import Inputs, as_input_mapping, chunks, join_columns, n_rows

_SAMPLE_ROWS = 50_000
_MAX_Z_SCORE = 6
_MAX_BIN_COLUMNS = 400
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def _is_categorical(column: pd.Series) -> bool:
    return column.dtype.kind not in "biufmM"


def _clip_to_float32_range(values: np.ndarray) -> np.ndarray:
    return np.clip(values, -_FLOAT32_MAX, _FLOAT32_MAX)


def _to_finite_float32(array: Any) -> np.ndarray:
    """Return `array` as float32, clipped to that type's range, with NaN for infinities."""
    with np.errstate(over="ignore"):
        matrix = np.asarray(array, np.float32)
    if not np.isinf(matrix).any():
        return matrix
    values = np.asarray(array, float)
    return _clip_to_float32_range(np.where(np.isinf(values), np.nan, values)).astype(np.float32)


class TreeMatrix(Transformer):
    """Preprocessor for trees: one float32 matrix, with ordinal codes for categorical columns.

    `X` is a frame, an array, a sparse matrix or a mapping of those. Missing values, infinities and
    unseen levels become NaN.

    Attributes
    ----------
    names_ : list of str
        The column names.
    categorical_ : list of int
        The indices of the categorical columns.
    """

    _accepts_sparse = True

    def fit(self, X: Inputs, y: object = None) -> Self:
        """Record the levels of the categorical columns of `X`; `y` is ignored."""
        X = self._validate_input(X, reset=True)
        self.levels_: dict[str, dict[Any, pd.Index | None]] = {}
        self.names_: list[str] = []
        self.categorical_: list[int] = []
        for key, table in as_input_mapping(X).items():
            if not isinstance(table, pd.DataFrame):
                self.names_ += [f"{key}{i}" for i in range(table.shape[1])]
                continue
            self.levels_[key] = dict.fromkeys(table.columns)
            for name, column in table.items():
                if _is_categorical(column):
                    self.levels_[key][name] = count_levels(column)[0]
                    self.categorical_.append(len(self.names_))
                self.names_.append(str(name))
        return self

    def transform(self, X: Inputs) -> np.ndarray | sparse.csr_matrix:
        """Return a matrix of shape (n_rows, n_features), which is sparse if any input is."""
        inputs = as_input_mapping(self._validate_input(X))
        return join_columns([self._transform_table(key, table) for key, table in inputs.items()])

    def _transform_table(self, key: str, table: Any) -> Any:
        if sparse.issparse(table):
            return sparse.csr_matrix(table, dtype=np.float32)
        if key not in self.levels_:
            return _to_finite_float32(table)
        table = require_columns(table, self.levels_[key])
        matrix = np.empty((len(table), len(self.levels_[key])), np.float32, order="F")
        for i, (name, levels) in enumerate(self.levels_[key].items()):
            if levels is None:
                matrix[:, i] = _clip_to_float32_range(as_numbers(table[name]))
            else:
                codes = encode_levels(table[name], levels)
                matrix[:, i] = np.where(codes < len(levels), codes, np.nan)
        return matrix


class _NumericEncoder:
    """Encodes a column as a z-score, a missing indicator and piecewise-linear bins."""

    def __init__(self, column: pd.Series, bins: int) -> None:
        values = _clip_to_float32_range(as_numbers(column))
        bounds = _clip_to_float32_range(np.ravel(find_outlier_bounds(values[:, None])))
        values = np.clip(values[~np.isnan(values)], *bounds)
        self.has_missing = len(values) < len(column)
        self.median = np.median(values) if len(values) else 0.0
        self.bounds, self.knots = (-_FLOAT32_MAX, _FLOAT32_MAX), values[:0]
        self.mean, self.std = 0.0, 1.0
        self.tail_origin = self.tail_scale = 0.0  # The scale is positive only for a skewed column.
        if len(values) and values.min() < values.max():
            self.bounds = tuple(bounds)
            self._fit_distribution(values, bins)
        self.suffixes = ["", "_missing"] if self.has_missing else [""]
        self.suffixes += [f"_bin{i}" for i in range(len(self.knots) - 1)]

    def _fit_distribution(self, values: np.ndarray, bins: int) -> None:
        knots = np.unique(np.quantile(values, np.linspace(0, 1, bins + 1), method="nearest"))
        if len(knots) >= 3:
            self.knots = knots
        skewness = np.mean(((values - values.mean()) / values.std()) ** 3)
        if abs(skewness) > 1:
            self.tail_origin = 0.0 if values.min() >= 0 else self.median
            distances = np.abs(values - self.tail_origin)
            self.tail_scale = float(np.quantile(distances[distances > 0], 0.1))
        compressed = self._compress_tails(values)
        self.mean, self.std = compressed.mean(), compressed.std() or 1.0

    def _compress_tails(self, values: np.ndarray) -> np.ndarray:
        if not self.tail_scale:
            return values
        return np.arcsinh((values - self.tail_origin) / self.tail_scale)

    def encode(self, column: pd.Series) -> Iterator[np.ndarray]:
        values = as_numbers(column)
        is_missing = np.isnan(values)
        values = np.where(is_missing, self.median, np.clip(values, *self.bounds))
        z_scores = (self._compress_tails(values) - self.mean) / self.std
        yield np.clip(z_scores, -_MAX_Z_SCORE, _MAX_Z_SCORE)
        if self.has_missing:
            yield is_missing
        for low, high in pairwise(self.knots):
            yield np.clip((values - low) / (high - low), 0, 1) - 0.5


class _OneHotEncoder:
    """Encodes a column as indicators of its most frequent repeated levels and of missing values."""

    def __init__(self, column: pd.Series, max_levels: int) -> None:
        levels, counts = count_levels(column)
        most_frequent = np.argsort(-counts, kind="stable")[:max_levels]
        self.levels = levels[most_frequent[counts[most_frequent] > 1]]
        self.codes = list(range(len(self.levels)))
        self.suffixes = [f"={level}" for level in self.levels]
        if column.hasnans:
            self.codes.append(len(self.levels) + 1)
            self.suffixes.append("_missing")

    def encode(self, column: pd.Series) -> np.ndarray:
        return np.array(self.codes)[:, None] == encode_levels(column, self.levels)


def _fit_array_scale(array: Any) -> tuple[np.ndarray, ...]:
    """Return each column's mean, standard deviation and bounds, vectorized for wide embeddings."""
    matrix = _to_finite_float32(array).reshape(len(array), -1)
    lower, upper = np.array(find_outlier_bounds(matrix), np.float32)
    sample = np.ma.masked_invalid(np.clip(matrix, lower, upper))
    mean, std = (np.ma.filled(values, 0) for values in (sample.mean(0), sample.std(0)))
    # New rows may exceed the training range, up to the z-score limit of a frame's columns.
    lower = np.maximum(lower, np.fmin(np.fmin.reduce(matrix), mean - _MAX_Z_SCORE * std))
    upper = np.minimum(upper, np.fmax(np.fmax.reduce(matrix), mean + _MAX_Z_SCORE * std))
    return tuple(
        _clip_to_float32_range(values).astype(np.float32).reshape(array.shape[1:])
        for values in (mean, np.where(std > 0, std, 1), lower, upper)
    )


class ScaledMatrix(Transformer):
    """Preprocessor for linear models and networks: a standardized float32 matrix.

    `X` is a frame, an array, a sparse matrix or a mapping of those. A frame's numeric columns are
    imputed and standardized, with long tails compressed by asinh and with missing indicators; its
    categorical columns are one-hot encoded. Arrays are standardized. Sparse inputs are not scaled.

    Parameters
    ----------
    bins : int
        Number of piecewise-linear features per numeric column, with knots at its quantiles. It is
        reduced where they would exceed 400 columns in total.
    max_levels : int
        Maximum number of one-hot columns per categorical column, for its most frequent levels.
    join : bool
        Whether a mapping of inputs is concatenated into one matrix, or returned as a mapping.
    """

    _accepts_sparse = _accepts_nd_arrays = True

    def __init__(self, bins: int = 0, max_levels: int = 40, join: bool = True) -> None:
        self.bins = bins
        self.max_levels = max_levels
        self.join = join

    def fit(self, X: Inputs, y: object = None) -> Self:
        """Fit the scales and the levels on a sample of the rows of `X`; `y` is ignored."""
        X = self._validate_input(X, reset=True)
        step = max(1, n_rows(X) // _SAMPLE_ROWS)
        self.encoders_: dict[str, Any] = {}
        for key, table in as_input_mapping(X).items():
            if isinstance(table, pd.DataFrame):
                self.encoders_[key] = self._fit_frame(table.iloc[::step])
            elif not sparse.issparse(table):
                self.encoders_[key] = _fit_array_scale(table[::step])
        return self

    def transform(self, X: Inputs) -> Inputs:
        """Return a matrix of shape (n_rows, n_features_out), which is sparse if any input is."""
        X = self._validate_input(X)
        outputs = {key: self._transform_table(key, v) for key, v in as_input_mapping(X).items()}
        if isinstance(X, Mapping) and not self.join:
            return outputs
        return join_columns(list(outputs.values()))

    def _fit_frame(self, frame: pd.DataFrame) -> dict[Any, Any]:
        numeric_count = sum(not _is_categorical(column) for _, column in frame.items())
        bins = min(self.bins, _MAX_BIN_COLUMNS // max(numeric_count, 1))
        return {
            name: _OneHotEncoder(column, self.max_levels)
            if _is_categorical(column)
            else _NumericEncoder(column, bins)
            for name, column in frame.items()
        }

    def _transform_table(self, key: str, table: Any) -> Any:
        encoders = self.encoders_.get(key)
        if encoders is None:
            return sparse.csr_matrix(table, dtype=np.float32)
        if isinstance(encoders, tuple):
            mean, std, lower, upper = encoders
            scaled = (np.clip(_to_finite_float32(table), lower, upper) - mean) / std
            return np.nan_to_num(scaled, copy=False, posinf=0, neginf=0)
        table = require_columns(table, encoders)
        width = sum(len(encoder.suffixes) for encoder in encoders.values())
        matrix = np.empty((len(table), width), np.float32)
        # Filling whole columns of a tall row-major matrix is slow, so fill it by chunks of rows.
        for rows in chunks(table, 2**14):
            chunk = table.iloc[rows]
            columns = [values for name in encoders for values in encoders[name].encode(chunk[name])]
            matrix[rows] = np.array(columns, np.float32).T
        return matrix

    def _get_output_names(self, input_names: list[Any]) -> list[Any]:
        remaining, output_names = iter(input_names), []
        for key, labels in self._input_labels.items():
            encoders = self.encoders_.get(key)
            for label, name in zip(labels, islice(remaining, len(labels)), strict=True):
                suffixes = encoders[label].suffixes if isinstance(encoders, dict) else [""]
                output_names += [f"{name}{suffix}" for suffix in suffixes]
        return output_names
