"""Adversarial validation: detect distribution shift between the training and test rows."""

import numpy as np
import pandas as pd

from kit.folds import Folds
from kit.io.column_types import infer_column_types
from kit.io.inputs import append_rows
from kit.metrics.scores import roc_auc_score
from kit.models.boosting import LightGBM

_FOLD_COUNT = 3


def adversarial_validation(
    train: pd.DataFrame, test: pd.DataFrame | None, max_rows: int = 10_000
) -> tuple[float, pd.Series]:
    """Compute how well a classifier separates the test rows from the training rows.

    Parameters
    ----------
    train : DataFrame of shape (n_train_rows, n_columns)
        Text columns are ignored.
    test : DataFrame of shape (n_test_rows, n_columns) or None
    max_rows : int, default=10_000
        The maximum number of rows sampled from each table.

    Returns
    -------
    auc : float
        The cross-validated AUC, near 0.5 if the distributions are the same. It is NaN if `test`
        is None, a table has fewer than 10 rows, or every column is text.
    importances : Series
        Each column's fraction of the split gain, in descending order.
    """
    columns = train.columns[infer_column_types(train) != "text"]
    if test is None or min(len(train), len(test)) < 10 or columns.empty:
        return np.nan, pd.Series(dtype=float)
    samples = [
        table.sample(min(len(table), max_rows), random_state=0)[columns] for table in (train, test)
    ]
    X, y = append_rows(*samples), np.repeat([0, 1], list(map(len, samples)))
    model = LightGBM(n_estimators=50, learning_rate=0.1, patience=None, num_leaves=15, max_bin=63)
    scores, importances = [], np.zeros(len(columns))
    for train_indices, validation_indices in Folds(_FOLD_COUNT, stratify=True).split(X, y):
        model.fit(X.iloc[train_indices], y[train_indices])
        probabilities = model.predict_proba(X.iloc[validation_indices])[:, 1]
        scores.append(roc_auc_score(y[validation_indices], probabilities))
        importances += model.feature_importances_ / _FOLD_COUNT
    return float(np.mean(scores)), pd.Series(importances, columns).sort_values(ascending=False)
