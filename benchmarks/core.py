"""Time start-up, the template on Titanic, cross-validation overhead and table reading.

python benchmarks/core.py
"""

import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from timing import measure_seconds, run_command

import kit


def create_competition(name, features):
    """Create a competition with these features and a random target; return its train.csv."""
    data_directory = Path(f"{name}-files")
    data_directory.mkdir()
    table = pd.DataFrame(features).add_prefix("f").rename_axis("id")
    table["target"] = np.random.default_rng(1).choice(["no", "yes"], len(table))
    table.to_csv(data_directory / "train.csv")
    table.drop(columns="target")[:5000].to_csv(data_directory / "test.csv")
    run_command("new", name, "--data", data_directory, "--target", "target")
    return data_directory / "train.csv"


def time_start_up():
    print(
        f"kit --help: {np.median([measure_seconds(run_command, '--help') for _ in range(9)]):.3f} s"
    )


def time_titanic():
    data = Path(os.environ["KIT_TEST_DATA"], "tabular/titanic")
    new_seconds = measure_seconds(
        run_command, "new", "titanic", "--data", data, "--metric", "accuracy"
    )
    first_seconds, rerun_seconds = (
        measure_seconds(run_command, "run", "titanic") for _ in range(2)
    )
    n_versions = kit.Competition.load("titanic").runs()["version"].max()
    print(
        f"Titanic: {new_seconds + first_seconds:.1f} s; rerun: {rerun_seconds:.1f} s, "
        f"with {n_versions} version of each run"
    )


def measure_overhead():
    create_competition("loop", np.random.default_rng(0).normal(size=(20_000, 30)))
    comp = kit.Competition.load("loop")
    (X, X_test), folds = comp.inputs(), comp.fold_ids

    def run_bare_loop(model):
        for fold in range(5):
            model.fit(X[folds != fold], comp.y[folds != fold])
            model.predict_proba(X[folds == fold])
            model.predict_proba(X_test)

    durations = []
    for seed in range(5):
        model = ExtraTreesClassifier(80, random_state=seed)
        kit_seconds = measure_seconds(comp.cross_validate, "m", model, X, X_test)
        durations.append((measure_seconds(run_bare_loop, model), kit_seconds))
    bare_seconds, kit_seconds = np.median(durations, axis=0)
    print(
        f"5 fits: bare loop {bare_seconds:.2f} s, "
        f"cross_validate {kit_seconds:.2f} s ({kit_seconds / bare_seconds - 1:+.1%})"
    )


def time_reading(name, features):
    path = create_competition(name, features)
    durations = []
    for _ in range(7):
        shutil.rmtree(f"data/{name}/cache")
        cold_seconds = measure_seconds(lambda: kit.Competition.load(name).train)
        time.sleep(2)  # Let the table cache reach the disk.
        warm_seconds = measure_seconds(lambda: kit.Competition.load(name).train)
        durations.append((measure_seconds(pd.read_csv, path), cold_seconds, warm_seconds))
    pandas_seconds, cold_seconds, warm_seconds = np.median(durations, axis=0)
    is_exact = np.array_equal(kit.Competition.load(name).train.iloc[:, 1:-1], features)
    print(
        f"200,000 x 288 {name}: read_csv {pandas_seconds:.2f} s, "
        f"first {cold_seconds:.2f} s ({pandas_seconds / cold_seconds:.1f}x), "
        f"cached {warm_seconds:.3f} s ({pandas_seconds / warm_seconds:.0f}x), exact: {is_exact}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as workspace:
        os.chdir(workspace)
        time_start_up()
        time_titanic()
        measure_overhead()
        rng = np.random.default_rng(0)
        time_reading("floats", rng.normal(size=(200_000, 286)) / 1000)
        time_reading("integers", rng.poisson(30, size=(200_000, 286)))
