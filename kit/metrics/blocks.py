"""Ranking metrics within blocks, as the KDD Cup 2004 defined them."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def block_scores(blocks: ArrayLike, y_true: ArrayLike, y_pred: ArrayLike) -> dict[str, float]:
    """Compute the ranking metrics of each block, and average them over the blocks.

    Parameters
    ----------
    blocks, y_true, y_pred : array-like of shape (n_rows,)
        Each row's block, its label (0 or 1) and its prediction, which is compared as a float32.
        A block's rows need not be adjacent.

    Returns
    -------
    dict of str to float
        `top1`: every row tied at the top is positive. `rkl`: the worst rank of the last positive.
        `rms`: root mean squared error. `apr`: average precision over all orders of tied rows.

    Examples
    --------
    >>> block_scores([7, 7, 7], [1, 0, 1], [0.9, 0.5, 0.1])["rkl"]
    3.0
    """
    _, metrics = _compute_metrics(blocks, y_true, y_pred)
    return {name: float(values.mean()) for name, values in metrics.items()}


def block_table(blocks: ArrayLike, y_true: ArrayLike, y_pred: ArrayLike) -> pd.DataFrame:
    """Compute the metrics of `block_scores` for each block.

    Parameters
    ----------
    blocks, y_true, y_pred : array-like of shape (n_rows,)
        As in `block_scores`.

    Returns
    -------
    DataFrame of shape (n_blocks, 4)
        Indexed by block. `.sem()` gives the standard errors of `block_scores`.
    """
    names, metrics = _compute_metrics(blocks, y_true, y_pred)
    return pd.DataFrame(metrics, names)


def _compute_metrics(
    blocks: ArrayLike, y_true: ArrayLike, y_pred: ArrayLike
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    codes, names = pd.factorize(np.asarray(blocks), use_na_sentinel=False)
    y, scores = np.asarray(y_true, float), np.asarray(y_pred, np.float32)
    if not len(codes) == len(y) == len(scores) > 0 or np.isnan(scores).any():
        raise ValueError(
            "blocks, y_true and y_pred must have the same non-zero length and no NaN prediction, "
            f"got lengths {len(codes)}, {len(y)} and {len(scores)}, {np.isnan(scores).sum()} NaN."
        )
    if np.any(is_invalid := (y != 0) & (y != 1)):
        raise ValueError(f"y_true must contain only 0 and 1, got {y[is_invalid][0]}.")
    sizes, positives = np.bincount(codes), np.bincount(codes, y)

    # An integer key orders the rows by block, then by descending score. Sorting the keys is
    # several times as fast as an argsort, and only the ranks of the positives are needed.
    bits = (scores + np.float32(0)).view(np.int32).astype(np.int64)
    keys = (codes.astype(np.int64) << 33) - np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    # A tie is a set of rows with equal keys, of which `hits` > 0 are positive.
    tie_keys, first_indices, hits = np.unique(keys[y == 1], return_index=True, return_counts=True)
    keys.sort()
    tie_blocks, tie_starts = codes[y == 1][first_indices], np.searchsorted(keys, tie_keys)
    tie_sizes = np.searchsorted(keys, tie_keys, "right") - tie_starts
    rows_above = tie_starts - (np.cumsum(sizes) - sizes)[tie_blocks]
    hits_above = np.cumsum(hits) - hits - (np.cumsum(positives) - positives)[tie_blocks]

    # Sum the expected precision at each rank within a tie, using harmonic numbers.
    slope = (hits - 1) / np.maximum(tie_sizes - 1, 1)
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, sizes.max() + 1)))
    reciprocal_sums = harmonic[rows_above + tie_sizes] - harmonic[rows_above]
    intercept = hits_above + 1 - slope * (rows_above + 1)
    precision_sums = hits * (slope + intercept * reciprocal_sums / tie_sizes)
    last_ranks = np.where(positives > 0, 0.0, sizes)
    np.maximum.at(last_ranks, tie_blocks, rows_above + tie_sizes)
    is_top_hit = (rows_above == 0) & (hits == tie_sizes)
    return names, {
        "top1": np.bincount(tie_blocks, is_top_hit, len(sizes)).astype(float),
        "rkl": last_ranks,
        "rms": np.sqrt(np.bincount(codes, (y - scores) ** 2) / sizes),
        "apr": np.bincount(tie_blocks, precision_sums, len(sizes)) / np.maximum(positives, 1),
    }
