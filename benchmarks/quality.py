"""Compare the template's ensemble with default LightGBM, and with FLAML at twice its wall time.

    python benchmarks/quality.py [TABLE ...]

Each table is split into five folds, each of which is the test set once. kit receives only files,
through `kit new` and `kit run`. scikit-learn scores all three methods.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from flaml import AutoML
from sklearn import datasets, metrics
from sklearn.model_selection import KFold

# For each metric: its loss, lower being better, and FLAML's name for it.
LOSSES = {
    "accuracy": (metrics.zero_one_loss, "accuracy"),
    "logloss": (metrics.log_loss, "log_loss"),
    "rmse": (metrics.root_mean_squared_error, "rmse"),
    "rmsle": (metrics.root_mean_squared_log_error, "rmse"),
}


def load_kaggle_table(directory_name, target):
    path = Path(os.environ["KIT_TEST_DATA"], "tabular", directory_name, "train.csv")
    return pd.read_csv(path).iloc[:, 1:].rename(columns={target: "target"})


TABLES = {
    "titanic": (lambda: load_kaggle_table("titanic", "Survived"), "accuracy"),
    "house": (lambda: load_kaggle_table("house-prices", "SalePrice"), "rmsle"),
    "diabetes": (lambda: datasets.load_diabetes(as_frame=True, scaled=False).frame, "rmse"),
    "cancer": (lambda: datasets.load_breast_cancer(as_frame=True).frame, "logloss"),
    "digits": (lambda: datasets.load_digits(as_frame=True).frame, "accuracy"),
}


def predict_with_kit(train, test, metric):
    with tempfile.TemporaryDirectory() as workspace:
        data_directory = Path(workspace, "files")
        data_directory.mkdir()
        train.to_csv(data_directory / "train.csv", index_label="id")
        test.to_csv(data_directory / "test.csv", index_label="id")
        test[[]].assign(target=0).to_csv(data_directory / "sample_submission.csv", index_label="id")
        start_time = time.perf_counter()
        for args in (["new", "t", "--data", "files", "--metric", metric], ["run", "t"]):
            argv = [sys.executable, "-m", "kit", *args]
            subprocess.run(argv, cwd=workspace, check=True, stdout=subprocess.DEVNULL)
        elapsed = time.perf_counter() - start_time
        submission = pd.read_csv(Path(workspace, "submissions/t/submission.csv"), index_col="id")
        return submission["target"][test.index], elapsed


def predict_with_baseline(train, test, metric, time_budget=None):
    """Predict with FLAML if `time_budget` is set, and otherwise with default LightGBM."""
    X, y = train.drop(columns="target"), train["target"]
    y = np.log1p(y) if metric == "rmsle" else y
    is_classification = metric in ("accuracy", "logloss")
    string_columns = X.select_dtypes(exclude="number").columns
    dtypes = {name: pd.CategoricalDtype(X[name].dropna().unique()) for name in string_columns}
    test = test.assign(
        **{name: test[name].where(test[name].isin(X[name])) for name in string_columns}
    )
    X, test = X.astype(dtypes), test.astype(dtypes)
    if time_budget:
        model, task = AutoML(), "classification" if is_classification else "regression"
        model.fit(
            X, y, task=task, metric=LOSSES[metric][1], time_budget=time_budget, seed=0, verbose=0
        )
    else:
        model_class = lightgbm.LGBMClassifier if is_classification else lightgbm.LGBMRegressor
        model = model_class(verbose=-1).fit(X, y)
    prediction = model.predict_proba(test)[:, 1] if metric == "logloss" else model.predict(test)
    return np.expm1(prediction) if metric == "rmsle" else prediction


def compare_methods(name):
    load_table, metric = TABLES[name]
    table, rows = load_table(), []
    for train_rows, test_rows in KFold(5, shuffle=True, random_state=2027).split(table):
        train, test = table.iloc[train_rows], table.iloc[test_rows].drop(columns="target")
        kit_predictions, elapsed = predict_with_kit(train, test, metric)
        predictions = {
            "kit": kit_predictions,
            "lightgbm": predict_with_baseline(train, test, metric),
            "flaml": predict_with_baseline(train, test, metric, 2 * elapsed),
        }
        y_test, loss = table["target"].iloc[test_rows], LOSSES[metric][0]
        rows.append({method: loss(y_test, y_pred) for method, y_pred in predictions.items()})
        rows[-1]["kit seconds"] = elapsed
        print(name, rows[-1], file=sys.stderr, flush=True)
    losses = pd.DataFrame(rows)
    summary = {"loss": "error rate" if metric == "accuracy" else metric, **losses.mean()}
    for baseline in ("lightgbm", "flaml"):
        improvement = losses[baseline] - losses["kit"]
        summary[f"improvement over {baseline}"] = (
            f"{improvement.mean():+.4f} ± {improvement.sem():.4f}"
        )
        summary[f"% over {baseline}"] = 100 * improvement.mean() / losses[baseline].mean()
    return summary


if __name__ == "__main__":
    results = pd.DataFrame.from_dict(
        {name: compare_methods(name) for name in sys.argv[1:] or TABLES}, orient="index"
    )
    print(results.round(4).to_string())
    print("Mean", results.filter(like="%").mean().round(1).to_dict())
