"""Input validation for estimators whose `X` may be a frame, array, sparse matrix or mapping."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array, check_is_fitted

from kit.io.inputs import Inputs, as_input_mapping, n_rows


def validate_features(estimator: Any, X: Inputs, *, reset: bool, delegate: bool = False) -> Inputs:
    """Validate `X`, and record its features or compare them with the recorded ones.

    Unlike scikit-learn's `validate_data`, this accepts a mapping and never copies a memory map.

    Parameters
    ----------
    estimator : estimator
        The owner of `n_features_in_` and `feature_names_in_`.
    X : DataFrame, array-like, sparse matrix or mapping, with n_rows rows
    reset : bool
        True in `fit`, to set the attributes. False when predicting, to check `X` against them.
    delegate : bool, default=False
        Leave the checks to a wrapped estimator, which may accept other inputs, such as text.

    Returns
    -------
    DataFrame, ndarray, sparse matrix or mapping
        `X` in a form that supports row indexing. A frame has the columns of `fit`, in that order.
    """
    if not reset:
        check_is_fitted(estimator)
    if sparse.issparse(X):
        X = X if X.format in ("csr", "csc") else X.tocsr()
    elif isinstance(X, np.matrix) or not (isinstance(X, Mapping) or hasattr(X, "shape")):
        X = np.asarray(X)
    if not delegate and not isinstance(X, Mapping | pd.DataFrame):
        X = _validate_array(X)
    feature_count = sum(int(np.prod(part.shape[1:2])) for part in as_input_mapping(X).values())
    if reset:
        estimator.n_features_in_ = feature_count
        vars(estimator).pop("feature_names_in_", None)
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns):
            estimator.feature_names_in_ = np.asarray(X.columns, object)
    elif delegate or isinstance(X, Mapping):
        return X
    elif isinstance(X, pd.DataFrame) and hasattr(estimator, "feature_names_in_"):
        return _select_columns(X, list(estimator.feature_names_in_))
    elif feature_count != estimator.n_features_in_:
        raise ValueError(
            f"X has {feature_count} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input."
        )
    return X


def validate_target(y: Any, X: Inputs, accept_sparse: bool = False) -> Any:
    """Check that `y` has no NaN, infinite or complex values, and as many rows as `X`.

    Parameters
    ----------
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
    X : DataFrame, ndarray, sparse matrix or mapping
    accept_sparse : bool, default=False
        Whether `y` may be a sparse matrix.

    Returns
    -------
    ndarray or sparse matrix
        `y`, with the same shape and dtype.
    """
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    y = y if sparse.issparse(y) else np.asarray(y)
    y = check_array(y, accept_sparse and "csr", dtype=None, ensure_2d=False, input_name="y")
    if y.shape[0] != n_rows(X):
        raise ValueError(f"X has {n_rows(X)} rows but y has {y.shape[0]}.")
    return y


def _validate_array(X: Any) -> Any:
    # A feature selector turns a frame with categorical columns into an array of objects.
    is_object_table = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype == object
    if is_object_table and any(isinstance(cell, str) for cell in X.flat):
        return pd.DataFrame(X).infer_objects()
    checked = check_array(
        X, accept_sparse=True, ensure_all_finite=False, allow_nd=True, ensure_min_samples=0
    )
    return X if isinstance(X, np.memmap) else checked


def _select_columns(X: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    if missing := [name for name in names if name not in X.columns]:
        raise ValueError(f"Column {missing[0]!r} is not in X, which has {list(X.columns[:30])}.")
    return X if list(X.columns) == names else X[names]
