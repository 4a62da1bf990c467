"""Input validation and feature names, shared by the transformers."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from kit.io.inputs import Inputs, as_input_mapping


class Transformer(TransformerMixin, BaseEstimator):
    """Base class that implements scikit-learn's conventions for inputs and feature names.

    A subclass calls `_validate_input` in `fit` and `transform`, and implements `_get_output_names`.

    Attributes
    ----------
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Column names seen in `fit`. Defined only for a frame whose column names are all strings.
    """

    _accepts_sparse: ClassVar[bool] = False
    _accepts_nd_arrays: ClassVar[bool] = False
    _selects_by_name: ClassVar[bool] = True  # so a frame may have extra or reordered columns

    def __init_subclass__(cls, **options: Any) -> None:
        # kit's models need arrays and sparse matrices even if `transform_output` is "pandas".
        super().__init_subclass__(**{"auto_wrap_output_keys": None, **options})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self._accepts_sparse
        tags.transformer_tags.preserves_dtype = []
        return tags

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns that `transform` returns.

        Parameters
        ----------
        input_features : array-like of shape (n_features_in_,), optional
            Input column names. If `feature_names_in_` is defined, they must equal it.

        Returns
        -------
        ndarray of shape (n_features_out,)
            The names, as strings.
        """
        check_is_fitted(self, "n_features_in_")
        names = self._get_input_names() if input_features is None else list(input_features)
        if len(names) != self.n_features_in_:
            raise ValueError(
                f"input_features should have length equal to n_features_in_ = "
                f"{self.n_features_in_}, got {len(names)}."
            )
        if names != list(getattr(self, "feature_names_in_", names)):
            raise ValueError("input_features is not equal to feature_names_in_. Pass None instead.")
        return np.array([str(name) for name in self._get_output_names(names)], object)

    def _get_input_names(self) -> list[Any]:
        return [
            f"{key}{label}" if isinstance(labels, range) else label
            for key, labels in self._input_labels.items()
            for label in labels
        ]

    def _get_output_names(self, input_names: list[Any]) -> list[Any]:
        return input_names

    def _validate_input(self, X: Inputs, reset: bool = False) -> Inputs:
        """Return `X` as a frame, matrix or mapping, and record its columns if `reset` is true."""
        if not reset:
            check_is_fitted(self)
        if isinstance(X, pd.Series):
            X = X.to_frame()
        elif sparse.issparse(X):
            X = X.tocsr()  # The DOK format is also a Mapping.
        is_labelled = self._selects_by_name and isinstance(X, pd.DataFrame | Mapping)
        if not isinstance(X, pd.DataFrame) and not is_labelled:
            X = self._validate_array(X, reset)
        if is_labelled and not reset:
            return X
        labels = {key: _get_column_labels(table) for key, table in as_input_mapping(X).items()}
        column_count = sum(map(len, labels.values()))
        if reset:
            self._input_labels, self.n_features_in_ = labels, column_count
            self.__dict__.pop("feature_names_in_", None)
            if isinstance(X, pd.DataFrame) and X.columns.inferred_type == "string":
                self.feature_names_in_ = X.columns.to_numpy(object)
        elif column_count != getattr(self, "n_features_in_", column_count):
            raise ValueError(
                f"X has {column_count} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return X

    def _validate_array(self, X: Any, reset: bool) -> Any:
        X = check_array(
            X if sparse.issparse(X) else np.asarray(X),
            accept_sparse=self._accepts_sparse,
            dtype=None,
            ensure_all_finite=False,
            allow_nd=self._accepts_nd_arrays,
            ensure_min_samples=int(reset),
            ensure_min_features=int(not sparse.issparse(X)),  # `Tfidf` may return no columns.
            estimator=self,
        )
        if X.dtype == object and not all(map(pd.api.types.is_hashable, X.flat)):
            raise TypeError("Each value in the X argument must be a string, a number or a date.")
        return X


def _get_column_labels(table: Any) -> pd.Index | range:
    return table.columns if isinstance(table, pd.DataFrame) else range(math.prod(table.shape[1:]))
