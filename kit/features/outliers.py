"""Clipping bounds that stop outliers, such as a sentinel of -3.4e38, from setting the scale."""

import numpy as np

_SAMPLE_ROWS = 10_000
_MAX_DISTANCE = 10  # in multiples of the range of a column's central values
_MARGIN = 0.1  # in the same unit; a clipped outlier stays distinct from every inlier


def find_outlier_bounds(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper bound at which to clip each column.

    Parameters
    ----------
    matrix : ndarray of shape (n_rows, n_columns)
        Finite values or NaN.

    Returns
    -------
    lower, upper : ndarray of shape (n_columns,)
        Just beyond the inliers, or infinite on a side that has no outlier.

    Examples
    --------
    >>> find_outlier_bounds(np.array([[-1e38], [0], [1], [2], [3], [4], [5]]))
    (array([-0.4]), array([inf]))
    """
    bounds = np.repeat([[-np.inf], [np.inf]], matrix.shape[1], axis=1)
    sample = np.sort(matrix[:: max(1, len(matrix) // _SAMPLE_ROWS)].astype(float), axis=0)
    last_index = np.maximum(np.sum(~np.isnan(sample), axis=0) - 1, 0)
    trim_count = np.minimum(1 + last_index // 100, last_index // 2)
    low, high = np.take_along_axis(sample, np.array([trim_count, last_index - trim_count]), 0)
    with np.errstate(over="ignore", invalid="ignore"):
        ranges = np.fmax.reduce(matrix).astype(float) - np.fmin.reduce(matrix)
        for index in np.flatnonzero(ranges > _MAX_DISTANCE * (high - low)):
            distinct = np.unique(sample[: last_index[index] + 1, index])
            bounds[:, index] = _find_column_bounds(matrix[:, index].astype(float), distinct)
    return bounds[0], bounds[1]


def _find_column_bounds(values: np.ndarray, distinct: np.ndarray) -> tuple[float, float]:
    if len(distinct) < 2:
        return -np.inf, np.inf
    trim_count = 1 + len(distinct) // 100
    if len(distinct) > 3:
        low, high = distinct[trim_count], distinct[-1 - trim_count]
    else:  # The two nearest values are the central ones.
        low, high = distinct[np.argmin(np.diff(distinct)) :][:2]
    distance, margin = _MAX_DISTANCE * (high - low), _MARGIN * (high - low)
    is_low, is_high = values < low - distance, values > high + distance
    inliers = values[~is_low & ~is_high]
    return (
        np.nanmin(inliers) - margin if is_low.any() else -np.inf,
        np.nanmax(inliers) + margin if is_high.any() else np.inf,
    )
