"""Run the unedited template on real competitions, and score each on its holdout.

    python benchmarks/competitions.py [NAME | TYPE ...]

kit receives only `kit new NAME --data DIR --metric M` and `kit run NAME`. The competitions, their
metrics and the peers' losses are listed in `competitions/README.md` under KIT_TEST_DATA. Results
are cached by commit under `data/benchmarks/`, so an interrupted call resumes. A loss is the metric,
or 1 minus the metric where higher is better.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics
from timing import run_command, time_call, track_peak_memory

ROOT = Path(__file__).resolve().parents[1]
DATA_DIRECTORY = Path(os.environ["KIT_TEST_DATA"], "competitions").resolve()
MAXIMIZED = {"accuracy", "auc", "map@3", "qwk", "r2"}


def compute_log_loss(y, probabilities):
    """The columns are named after the classes, with an optional prefix that ends in `_`."""
    labels = [name.rpartition("_")[2] for name in probabilities]
    values = probabilities.to_numpy() / probabilities.to_numpy().sum(axis=1, keepdims=True)
    true_values = values[np.arange(len(y)), [labels.index(str(label)) for label in y]]
    return -np.log(true_values.clip(1e-15)).mean()


def compute_map(y, cells):
    pairs = zip(y, cells.str.split(), strict=True)
    return np.mean([1 / (top.index(label) + 1) if label in top[:3] else 0 for label, top in pairs])


def compute_smape(y, values):
    return 200 * (abs(y - values) / (abs(y) + abs(values))).fillna(0).mean()


def compute_rmspe(y, values):
    return np.sqrt(((1 - values / y)[y != 0] ** 2).mean())


# Independent of kit's implementations.
SCORERS = {
    "accuracy": metrics.accuracy_score,
    "auc": metrics.roc_auc_score,
    "logloss": compute_log_loss,
    "mae": metrics.mean_absolute_error,
    "map@3": compute_map,
    "mape": metrics.mean_absolute_percentage_error,
    "medae": metrics.median_absolute_error,
    "qwk": partial(metrics.cohen_kappa_score, weights="quadratic"),
    "r2": metrics.r2_score,
    "rmse": metrics.root_mean_squared_error,
    "rmspe": compute_rmspe,
    "smape": compute_smape,
}


def read_catalog():
    """Return each competition's type, metric and peer losses, indexed by name."""
    lines = (DATA_DIRECTORY / "README.md").read_text(encoding="utf-8").splitlines()
    header, _, *rows = (
        [cell.strip(" `") for cell in line.split("|")[1:-2]] for line in lines if line[:1] == "|"
    )
    return pd.DataFrame(rows, columns=header).set_index("Name")


def score_independently(submission_path, truth_path, metric):
    truth = pd.read_csv(truth_path, index_col=0).dropna()
    submission = pd.read_csv(submission_path, index_col=0).loc[truth.index]
    return float(SCORERS[metric](truth.squeeze("columns"), submission.squeeze("columns")))


def run_competition(name, metric):
    """Return the losses, the seconds and the peak memory of one competition in a new workspace."""

    def create_and_run():
        run_command("new", name, "--data", DATA_DIRECTORY / name / "files", "--metric", metric)
        run_command("run", name)

    with tempfile.TemporaryDirectory() as workspace, chdir(workspace):
        with track_peak_memory() as peak:
            _, elapsed = time_call(create_and_run)
        path, truth_path = f"submissions/{name}/submission.csv", DATA_DIRECTORY / name / "truth.csv"
        score = score_independently(path, truth_path, metric)
        result = json.loads(run_command("score", name, path, "--truth", truth_path, "--json"))
        cv = {run["name"]: run["cv"] for run in json.loads(run_command("runs", name, "--json"))}
    losses = np.array([score, cv["ensemble"]])
    holdout_loss, cv_loss = 1 - losses if metric in MAXIMIZED else losses
    return {
        "Holdout": holdout_loss,
        "CV": cv_loss,
        "Seconds": round(elapsed),
        "GB": round(peak[0], 1),
        "kit score agrees": bool(np.isclose(result["score"], score, rtol=1e-6)),
    }


def load_result(name, metric):
    """Return the cached result of this commit, or run the competition and cache that."""
    describe = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    commit = subprocess.check_output(describe, cwd=ROOT, text=True).strip()
    path = ROOT / "data" / "benchmarks" / commit / f"{name}.json"
    if path.exists() and not commit.endswith("-dirty"):
        return json.loads(path.read_text())
    try:
        result = run_competition(name, metric)
    except RuntimeError as error:
        return {"Error": str(error).strip().splitlines()[-1][:100]}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result))
    return result


if __name__ == "__main__":
    catalog, results = read_catalog(), {}
    for key in sys.argv[1:] or catalog.index:
        for name in [key] if key in catalog.index else catalog.index[catalog["Kind"] == key]:
            results[name] = load_result(name, catalog.loc[name, "Metric"])
            print(name, results[name], file=sys.stderr, flush=True)
    table = pd.DataFrame.from_dict(results, orient="index").join(catalog)
    print(table.to_string(float_format="{:.4g}".format, na_rep=""))
