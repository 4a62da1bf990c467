"""The 286 base compositions of a decamer, and the conversion of Kaggle's floats to counts."""

from functools import reduce
from math import factorial, prod

import numpy as np
import pandas as pd

MILLION = 1_000_000
GCDS = np.array([1, 10, 1000, 10_000])  # a million divided by each read depth
MAX_DEEP_GCD = 10  # A deep row has at least 100,000 reads; the other rows are shallow.
_COMPOSITIONS = [(a, t, g, 10 - a - t - g) for a, t, g in np.ndindex(11, 11, 11) if a + t + g <= 10]
COLUMNS = ["A{}T{}G{}C{}".format(*bases) for bases in _COMPOSITIONS]
# The probability of each composition in uniformly random DNA, which Kaggle subtracted.
BIAS = np.array([factorial(10) / prod(map(factorial, bases)) / 4**10 for bases in _COMPOSITIONS])


def recover_counts(table: pd.DataFrame) -> pd.DataFrame:
    """Convert Kaggle's features to exact counts per million.

    Parameters
    ----------
    table : DataFrame of shape (n_rows, n_columns)
        Frequencies minus `BIAS`. The order and the case of the column names do not matter.

    Returns
    -------
    DataFrame of shape (n_rows, 287)
        The counts in the order of `COLUMNS`, then `gcd`: the largest of `GCDS` that divides
        every count of the row. Any further common factor does not change the read depth.

    Raises
    ------
    ValueError
        If a column is absent or not numeric, or the counts of a row do not sum to a million.
    """
    table_names = {"".join(str(name).upper().split()): name for name in table}
    if missing := [name for name in COLUMNS if name not in table_names]:
        raise ValueError(f"The table has no column {missing[0]}. It needs all 286 compositions.")

    result = np.empty((len(COLUMNS) + 1, len(table)), np.int32)
    counts, gcds = result[:-1], result[-1]
    for index, name in enumerate(COLUMNS):
        column = table[table_names[name]]
        if column.dtype.kind not in "iuf":
            raise ValueError(f"Column {column.name} must be numeric, got dtype {column.dtype}.")
        with np.errstate(invalid="ignore"):  # NaN casts to a count that fails the validation.
            counts[index] = np.rint((column.to_numpy(float) + BIAS[index]) * MILLION)
    _validate_counts(counts)

    # A lookup table of each count's largest divisor in GCDS is much faster than numpy.gcd.
    divisors = np.empty(MILLION + 1, np.int16)
    for gcd in GCDS:
        divisors[::gcd] = gcd
    gcds[:] = reduce(np.minimum, map(divisors.take, counts))
    return pd.DataFrame(result.T, table.index, [*COLUMNS, "gcd"], copy=False)


def _validate_counts(counts: np.ndarray) -> None:
    invalid_mask = (counts.sum(axis=0) != MILLION) | (counts.min(axis=0) < 0)
    if invalid_mask.any():
        raise ValueError(
            f"Row {invalid_mask.argmax() + 1} does not convert to non-negative counts that sum to "
            "a million. A value is missing or has insufficient precision: save the table with six "
            "decimals or as float32, not as float16."
        )


def get_read_counts(X: pd.DataFrame) -> np.ndarray:
    """Convert counts per million to numbers of reads.

    Parameters
    ----------
    X : DataFrame of shape (n_rows, 287)
        The result of `recover_counts`.

    Returns
    -------
    ndarray of shape (n_rows, 286)
    """
    return X[COLUMNS].to_numpy(np.float32) / X[["gcd"]].to_numpy(np.float32)


def compute_deviations(X: pd.DataFrame) -> np.ndarray:
    """Describe each row's deviation from random DNA, as the input of a neural network.

    The error rate and the read depth change the norm of the deviation by a factor of 100,
    whereas its direction depends on the species.

    Parameters
    ----------
    X : DataFrame of shape (n_rows, 287)
        The result of `recover_counts`.

    Returns
    -------
    ndarray of shape (n_rows, 291)
        The unit direction, the logarithm of the norm, and the one-hot encoded read depth.
    """
    deviations = X[COLUMNS].to_numpy(np.float32) / MILLION - BIAS.astype(np.float32)
    deviations /= np.sqrt(BIAS + 1e-4).astype(np.float32)
    norms = np.linalg.norm(deviations, axis=1, keepdims=True) + 1e-9
    depth_indicators = X[["gcd"]].to_numpy() == GCDS
    return np.hstack([deviations / norms, np.log(norms), depth_indicators], dtype=np.float32)
