"""Run the homology notebooks on the real blocks, or compare KernelSVM with scikit-learn's SVC.

python benchmarks/homology.py speed
python benchmarks/homology.py SEED [SEED ...]     (each is an assignment of blocks to folds)
"""

import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from timing import measure_seconds, run_command, time_call, track_peak_memory

import kit
from kit.features import BlockScaler
from kit.metrics import block_scores
from kit.models import KernelSVM

DATA_DIRECTORY = Path(os.environ["KIT_TEST_DATA"], "homology")


def run_notebooks(seed):
    settings = kit.Competition.load("homology").paths.settings
    settings.write_text(settings.read_text().replace("seed = 0", f"seed = {seed}"))
    with track_peak_memory() as peak:
        elapsed = measure_seconds(run_command, "run", "homology", "--data", DATA_DIRECTORY)
    comp = kit.Competition.load("homology")
    rows = {run.name: block_scores(comp.groups, comp.y, run.oof) for run in comp.store.latest()}
    table = pd.DataFrame(rows).T
    print(f"Seed {seed}: {elapsed:.0f} s, {peak[0]:.1f} GB\n{table.round(4)}", flush=True)
    return table


def time_svms():
    comp = kit.Competition.load("homology", data=DATA_DIRECTORY)
    X_global, y = scale(comp.inputs()[0]), comp.problem.y

    def cross_validate(model, X):
        scores = np.empty(len(y))
        for train_rows, validation_rows in comp.problem.splits:
            model.fit(X[train_rows], y[train_rows])
            scores[validation_rows] = model.decision_function(X[validation_rows])
        return block_scores(comp.groups, y, scores)

    X_combined = np.hstack(
        [X_global, BlockScaler().transform(X_global, comp.groups)], dtype=np.float32
    )
    for model, X in [(SVC(), X_global), (KernelSVM(), X_global), (KernelSVM(), X_combined)]:
        metrics, elapsed = time_call(cross_validate, model, X)
        print(f"{model} on {X.shape[1]} columns: {elapsed:.1f} s, ", end="")
        print(f"RKL {metrics['rkl']:.1f}, APR {metrics['apr']:.3f}")


if __name__ == "__main__":
    tables = []
    for argument in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as workspace, chdir(workspace):
            if argument == "speed":
                time_svms()
            else:
                tables.append(run_notebooks(argument))
    if len(tables) > 1:
        print("Mean", (sum(tables) / len(tables)).round(4), sep="\n")
