"""Measure accuracy and speed on simulated bacteria files.

    python benchmarks/bacteria.py speed
    python benchmarks/bacteria.py MODE SEED [SEED ...]

The second command runs the unedited notebooks: on 200,000 rows if MODE is kaggle, and on 20,000
if it is independent.
"""

import resource
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from sklearn.ensemble import ExtraTreesClassifier
from timing import measure_seconds, run_command, time_call

import kit

sys.path.append(str(Path(__file__).resolve().parents[1] / "notebooks/bacteria"))
import decamers
import strains
from likelihood import LikelihoodClassifier
from near_duplicates import NearDuplicateClassifier


def predict_bayes_optimal(X):
    """Classify with the true test spectra and error rates: the optimum for independent reads."""
    rates, spectra = strains.ERROR_RATES[:, None], strains.load_spectra("test").to_numpy()
    probabilities = ((1 - rates) * spectra[:, None] + rates * decamers.BIAS).reshape(-1, 286)
    log_likelihoods = decamers.get_read_counts(X) @ np.log(probabilities + 1e-300).T
    return logsumexp(log_likelihoods.reshape(len(X), 10, -1), axis=2).argmax(axis=1)


def run_notebooks(mode, seed):
    size = 200_000 if mode == "kaggle" else 20_000
    run_command(
        "simulate", "bacteria", "-o", "files", "--mode", mode, "--size", size, "--seed", seed
    )
    elapsed = measure_seconds(run_command, "run", "bacteria", "--data", "files")
    comp = kit.Competition.load("bacteria")
    y_test = pd.Index(comp.task.classes).get_indexer(pd.read_csv("files-truth.csv")["target"])
    runs = comp.runs().set_index("name")[["cv"]]
    runs["test"] = [np.mean(comp.run(name).test.argmax(axis=1) == y_test) for name in runs.index]
    duplicates = [int(pd.Series(kit.io.row_hashes(X)).duplicated().sum()) for X in comp.inputs()]
    peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    print(f"{mode}, seed {seed}: {elapsed:.0f} s, {peak_gb:.1f} GB, duplicates {duplicates}")
    print(runs.round(4).T.to_string())
    print("Submission:", comp.score(comp.log.current, "files-truth.csv")["score"])
    if mode == "independent":
        print("Bayes limit:", np.mean(predict_bayes_optimal(comp.features("counts")[1]) == y_test))


def compute_gcds_with_pandas(table):
    """The write-up's method: round each column with pandas, then take each row's gcd."""
    pairs = zip(decamers.COLUMNS, decamers.BIAS, strict=True)
    counts = {name: ((table[name] + bias) * 1e6).round().astype(int) for name, bias in pairs}
    return np.gcd.reduce(pd.DataFrame(counts)[decamers.COLUMNS], axis=1)


def time_classifiers():
    (counts, y), (test_counts, y_test) = strains.simulate_counts(seed=11).values()
    X = decamers.recover_counts(strains.to_kaggle_features(counts))
    X_test = decamers.recover_counts(strains.to_kaggle_features(test_counts))
    baseline = ExtraTreesClassifier(300, n_jobs=-1, random_state=0)
    durations = []
    for model in (baseline, LikelihoodClassifier(), NearDuplicateClassifier()):
        predictions, elapsed = time_call(lambda model: model.fit(X, y).predict(X_test), model)
        durations.append(elapsed)
        print(f"{type(model).__name__}: {np.mean(predictions == y_test):.4f} in {elapsed:.1f} s")
    print(f"Speed-up of the last two combined: {durations[0] / sum(durations[1:]):.1f}x")


if __name__ == "__main__":
    if sys.argv[1:] == ["speed"]:
        time_classifiers()
    for seed in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as workspace, chdir(workspace):
            run_notebooks(sys.argv[1], seed)
