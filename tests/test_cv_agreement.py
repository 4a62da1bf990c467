"""Property: on any small simulated competition, the CV score agrees with the holdout score.

Both scores are means of row losses that are computed here from the files, so each has a standard
error. The template's feature notebook builds the features.
"""

from contextlib import chdir
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest

import kit

TRAIN_COUNT, TEST_COUNT = 1800, 900
ROW_COUNT = TRAIN_COUNT + TEST_COUNT
IS_TEST = np.arange(ROW_COUNT) >= TRAIN_COUNT
MAX_STANDARD_ERRORS = 4


def make_independent_rows(rng):
    x, z = rng.normal(size=(2, ROW_COUNT))
    return {"x": x, "z": z}, x + 0.5 * z, np.arange(ROW_COUNT)


def make_few_categories(rng):
    """Test rows repeat training rows, and the target depends on the combination."""
    shop, product = rng.integers(8, size=ROW_COUNT), rng.integers(4, size=ROW_COUNT)
    columns = {"shop": np.array(list("ABCDEFGH"))[shop], "product": np.array(list("wxyz"))[product]}
    return columns, 1.5 * rng.normal(size=(8, 4))[shop, product], np.arange(ROW_COUNT)


def make_duplicated_rows(rng):
    """Each training row occurs three times, with the same noise. Test rows are new."""
    columns, signal, rows = make_independent_rows(rng)
    source_indices = np.where(IS_TEST, rows, rows // 3)
    return (
        {name: column[source_indices] for name, column in columns.items()},
        signal[source_indices],
        source_indices,
    )


def make_new_subjects(rng):
    """A subject's rows share their noise, and test subjects are new."""
    columns, signal, rows = make_independent_rows(rng)
    subjects = rows // 6
    columns |= {"subject": [f"s{chr(97 + s % 26)}{chr(97 + s // 26)}" for s in subjects]}
    return columns | {"height": rng.normal(size=ROW_COUNT)[subjects]}, signal, subjects


def make_random_walks(rng):
    """The target is a price's next step, which the series' future prices leak."""
    steps = rng.normal(size=(ROW_COUNT // 300 + 1, 300))
    dates = pd.Series(pd.date_range("2021-01-01", periods=len(steps) - 1).repeat(300))
    columns = {
        "date": dates.dt.strftime(["%Y-%m-%d", "%Y%m%d"][rng.integers(2)]),
        "stock": [chr(65 + i % 26) + chr(65 + i // 26) for i in range(300)] * (len(steps) - 1),
        "price": steps.cumsum(axis=0)[:-1].ravel(),
    }
    columns["date"][rng.integers(TRAIN_COUNT)] = None
    return columns, 3 * steps[1:].ravel(), np.arange(ROW_COUNT)


def add_nothing(train, test, rng):
    return train, test


def add_outcome_that_test_lacks(train, test, rng):
    outcome = pd.factorize(train["y"], sort=True)[0]
    return train.assign(duration=outcome), test.assign(duration=np.nan)


def reformat_test_table(train, test, rng):
    """Change the test header's letter case and column order, and add a few missing values."""
    for name in {"x", "shop"} & set(train):
        train, test = (t.assign(**{name: t[name].mask(t["id"] % 20 == 0)}) for t in (train, test))
    return train, test.iloc[:, ::-1].rename(columns=str.upper)


def add_column_types(train, test, rng):
    """Add columns that depend only on `x`, so that duplicates remain duplicates."""
    if "x" not in train:
        return train, test

    def add_columns(table):
        x = table["x"]
        return table.drop(columns="x").assign(
            amount=[f"{'-' if value < 0 else ''}${abs(value) * 900:,.2f}" for value in x],
            cabin=[f"{'AB'[int(value > 0)]}/{int(abs(value) * 40)}" for value in x],
            is_large=x > 1,
        )

    return add_columns(train), add_columns(test)


ROW_GENERATORS = [
    make_independent_rows,
    make_few_categories,
    make_duplicated_rows,
    make_new_subjects,
    make_random_walks,
]
TABLE_TRANSFORMS = [add_nothing, add_outcome_that_test_lacks, reformat_test_table, add_column_types]
LABELS = {"binary": ["legit", "fraud"], "multiclass": ["1.1", "1.10", "2"], "regression": None}


def write_competition(make_rows, transform_tables, task, rng):
    """Write the files, and return the target and the index of each row's independent cluster."""
    columns, signal, clusters = make_rows(rng)
    y = signal + 1.5 * rng.normal(size=ROW_COUNT)[clusters]
    if labels := LABELS[task]:
        thresholds = np.quantile(y, [0.7] if task == "binary" else [0.3, 0.7])
        y = np.array(labels)[np.digitize(y, thresholds)]
    table = pd.DataFrame({"id": rng.permutation(ROW_COUNT), **columns, "y": y})
    train, test = transform_tables(table[~IS_TEST], table[IS_TEST].drop(columns="y"), rng)
    outputs = {"binary": ["Fraud"], "multiclass": labels, "regression": ["y"]}[task]
    sample = table.loc[IS_TEST, ["id"]].assign(**dict.fromkeys(outputs, 0.5))
    Path("files").mkdir()
    for name, frame in {"train": train, "test": test, "sample_submission": sample}.items():
        frame.to_csv(f"files/{name}.csv", index=False)
    return y, clusters


def run_feature_notebook():
    with chdir("notebooks/c"):
        cells = nbformat.read("02_features.ipynb", 4).cells
        exec("\n".join(cell.source for cell in cells if cell.cell_type == "code"), {})


def compute_row_losses(y, predictions, columns, task):
    if task == "regression":
        return (y - predictions.ravel()) ** 2
    if task == "binary":
        return -np.log(np.where(y == "fraud", predictions.ravel(), 1 - predictions.ravel()))
    return -np.log(predictions[np.arange(len(y)), pd.Index(map(str, columns)).get_indexer(y)])


def compute_mean_and_variance(losses, clusters):
    totals = np.bincount(clusters, losses - losses.mean())
    return losses.mean(), np.sum(totals**2) / len(losses) ** 2


@pytest.mark.parametrize("seed", range(30))
def test_cv_score_agrees_with_the_holdout_score(seed, cli):
    rng, task = np.random.default_rng(seed), list(LABELS)[seed % 3]
    y, clusters = write_competition(ROW_GENERATORS[seed % 5], TABLE_TRANSFORMS[seed % 4], task, rng)
    metric = "rmse" if task == "regression" else "logloss"
    assert cli("new", "c", "--data", "files", "--metric", metric)[0] == 0
    run_feature_notebook()
    comp = kit.Competition.load("c")
    model = kit.models.LightGBM(learning_rate=0.15, patience=15, num_leaves=12)
    run = comp.cross_validate("lightgbm", model, *comp.features("base"))
    submission = pd.read_csv(comp.write_submission(run), index_col="id")

    rows = np.flatnonzero(comp.fold_ids >= 0)
    cv_losses = compute_row_losses(y[rows], run.oof[rows], run.columns, task)
    test_losses = compute_row_losses(y[IS_TEST], submission.to_numpy(), submission.columns, task)
    cv, cv_variance = compute_mean_and_variance(cv_losses, clusters[rows])
    holdout, holdout_variance = compute_mean_and_variance(test_losses, clusters[IS_TEST])
    assert (run.cv**2 if task == "regression" else run.cv) == pytest.approx(cv)
    assert abs(cv - holdout) < MAX_STANDARD_ERRORS * np.sqrt(cv_variance + holdout_variance)
