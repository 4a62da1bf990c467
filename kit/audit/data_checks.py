"""Checks for leakage and drift that need only the tables and the folds."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from kit.competition.facade import Competition
from kit.folds import Folds
from kit.io.inputs import row_hashes, take
from kit.models.adversarial import adversarial_validation
from kit.problem.evaluation import Problem
from kit.problem.splits import does_test_repeat_training_rows

_SAMPLE_SIZE = 6000
_MAX_FEATURE_R2, _MAX_ADVERSARIAL_AUC = 0.9, 0.6


def count_split_groups(problem: Problem) -> int:
    """Count the groups that have rows both inside and outside a validation fold.

    Parameters
    ----------
    problem : Problem

    Returns
    -------
    int
        0 for time-ordered folds, which split groups by design.
    """
    if problem.groups is None or problem.times is not None:
        return 0
    codes = pd.factorize(problem.groups)[0]
    split_codes: set[int] = set()
    for _, indices in problem.splits:
        split_codes.update(np.intersect1d(codes[indices], np.delete(codes, indices)))
    return len(split_codes - {-1})


def iter_data_warnings(comp: Competition) -> Iterator[str]:
    """Report duplicates, predictive columns and drift, which need not inflate the CV score.

    Parameters
    ----------
    comp : Competition

    Yields
    ------
    str
        One message for each finding.
    """
    data, (train, test) = comp.tables, comp.inputs()
    hashes = data.row_hashes
    count = sum(
        np.isin(hashes[validation_indices], hashes[train_indices]).sum()
        for train_indices, validation_indices in comp.problem.splits
    )
    if count and not does_test_repeat_training_rows(data):
        yield (
            f"{count:,} validation rows have a duplicate among their fold's training rows. Set "
            "duplicates = true under [folds]."
        )
    if test is not None and data.columns:
        train_hashes, test_hashes = (row_hashes(table[data.columns]) for table in (train, test))
        if count := np.isin(test_hashes, train_hashes).sum():
            yield f"{count:,} of {len(test):,} test rows also occur in train."
    if data.test_ids is not None and (count := data.test_ids.isin(data.ids).sum()):
        yield f"{count:,} of {len(data.test_ids):,} test ids are also training ids."
    yield from _iter_predictive_columns(comp)
    max_rows = _SAMPLE_SIZE // 2
    auc, importance = adversarial_validation(train, test, max_rows)
    if (
        test is not None
        and auc > _MAX_ADVERSARIAL_AUC + min(len(train), len(test), max_rows) ** -0.5
    ):
        columns = ", ".join(map(repr, importance.index[:3]))
        yield f"Train and test differ (adversarial AUC {auc:.2f}), mainly in {columns}."


def _iter_predictive_columns(comp: Competition) -> Iterator[str]:
    """Report the columns whose binned target means have a high R2 on validation rows."""
    problem, table, id_name = comp.problem, comp.tables.train, comp.settings.id
    rows = np.random.default_rng(0).permutation(len(table))[:_SAMPLE_SIZE]
    if (y := comp.task.summarize_target(problem.y[rows])) is None:
        return
    train, validation = next(Folds(3).split(y, None, take(problem.leakage_groups, rows)))
    baseline_error = np.sum((y[validation] - y[train].mean(axis=0)) ** 2)

    def compute_r2(column: str, bin_size: int) -> float:
        values = table[column].iloc[rows]
        values = values if values.dtype.kind in "biufM" else values.astype(str)
        ranks = pd.factorize(values, sort=True)[0]
        bins = np.searchsorted(np.sort(ranks[train]), ranks).clip(max=len(train) - 1) // bin_size
        means = pd.DataFrame(y[train]).groupby(bins[train]).mean()
        predictions = means.to_numpy()[np.searchsorted(means.index, bins[validation], "right") - 1]
        error = np.sum((y[validation] - predictions) ** 2)
        return 1 - error / baseline_error if baseline_error else 0.0

    for column in comp.tables.columns:
        if (r2 := compute_r2(column, max(2, len(train) // 400))) > _MAX_FEATURE_R2:
            yield f"The feature {column!r} alone almost determines the target (R2 {r2:.2f})."
    if (r2 := compute_r2(id_name, max(5, len(train) // 40))) > 0.02 + 10 / len(validation):
        yield f"The id {id_name!r} predicts the target (R2 {r2:.2f}), so the rows are ordered."
