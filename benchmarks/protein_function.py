"""Run the protein function notebooks on real proteins, and compare hot paths with other tools.

python benchmarks/protein_function.py sequence
python benchmarks/protein_function.py scoring PYTHON    (PYTHON has cafaeval-protea)
python benchmarks/protein_function.py writing
python benchmarks/protein_function.py ridge
python benchmarks/protein_function.py size              (simulated; needs 20 GB of disk)
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import linear_model
from timing import KIT, measure_seconds, run_command, time_call, track_peak_memory

import kit
from kit.io.pairs import write_pairs
from kit.models import Ridge
from kit.store.cleanup import get_size_bytes

NAME = "protein_function"
DATA_DIRECTORY = Path(os.environ["KIT_TEST_DATA"], "cafa")
CAFAEVAL_SCRIPT = """import sys
from cafaeval.evaluation import cafa_eval
obo, ia, directory, truth = sys.argv[1:]
options = {"ia": ia, "prop": "fill", "max_terms": 500, "th_step": 0.001, "n_cpu": 2}
best = cafa_eval(obo, directory, truth, **options)[1]
print(best["f_w"]["f_w"].mean())"""
# A child's ru_maxrss includes its parent's memory at the fork, so a small process launches it.
LAUNCHER_SCRIPT = """import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss / 1e6)
sys.exit(status > 0)"""


def print_scores(comp):
    """Print each run's CV score, and its score on the annotations made after the deadline."""
    for run in comp.store.latest():
        test_score = np.nan
        if run.test is not None:
            comp.submission_format.write(run.test, None, Path("run.tsv"))
            test_score = comp.score("run.tsv", DATA_DIRECTORY / "truth/public_terms.tsv")["score"]
        print(f"{run.name:<24} CV {run.cv:.3f}, later {test_score:.3f}, {run.seconds:.0f} s")


def benchmark_sequence():
    with track_peak_memory() as peak:
        elapsed = measure_seconds(run_command, "run", NAME, "--data", DATA_DIRECTORY)
    print(f"{elapsed:.0f} s, {peak[0]:.1f} GB")
    print_scores(kit.Competition.load(NAME))
    print("Without DIAMOND")
    os.environ["PATH"] = ""
    run_command("run", NAME, "--from", 7)
    print_scores(kit.Competition.load(NAME))


def measure_process(*args):
    """Return a process's last line of output, its seconds and its peak resident GB."""
    launch_command = [sys.executable, "-c", LAUNCHER_SCRIPT, *map(str, args)]
    output, elapsed = time_call(subprocess.check_output, launch_command)
    *lines, memory = output.decode().splitlines()
    return lines[-1], elapsed, float(memory)


def benchmark_scoring(python):
    """Score 200 terms for each of 2,000 real proteins: some true, the rest drawn by frequency."""
    comp, rng = kit.Competition.load(NAME, data=DATA_DIRECTORY), np.random.default_rng(0)
    y, terms, ids = comp.problem.y[:2000], comp.task.ontology.terms, comp.train["EntryID"][:2000]
    rows, columns = y.nonzero()
    truth = pd.DataFrame({"EntryID": ids.to_numpy()[rows], "term": terms[columns]})
    truth.to_csv("truth.tsv", sep="\t", index=False)
    log_counts, scores = np.log(comp.problem.y.getnnz(axis=0) + 1e-3), sparse.lil_matrix(y.shape)
    for i in range(2000):
        labels = y[i].toarray()[0]
        selected = np.argsort(-log_counts - 2 * labels - rng.gumbel(size=len(terms)))[:200]
        scores[i, selected] = np.round(rng.beta(1 + 2 * labels[selected], 3), 3).clip(0.001)
    Path("files").mkdir()
    write_pairs(Path("files/scores.tsv"), ids, terms, scores.tocsr())

    ontology_paths = DATA_DIRECTORY / "Train/go-basic.obo", DATA_DIRECTORY / "IA.txt"
    kit_options = "--truth", "truth.tsv", "--data", DATA_DIRECTORY, "--json"
    commands = {
        "cafaeval-protea": (python, "-c", CAFAEVAL_SCRIPT, *ontology_paths, "files", "truth.tsv"),
        "kit score": (KIT, "score", NAME, "files/scores.tsv", *kit_options),
    }
    for tool, args in commands.items():
        results = [measure_process(*args) for _ in range(3)]
        output, elapsed, memory = min(results, key=lambda result: result[1])
        score = json.loads(output)["score"] if tool == "kit score" else float(output)
        print(f"{tool}: {elapsed:.2f} s, {memory:.2f} GB, Fmax {score:.5f}")

    def score_in_process():
        kit.Competition.load(NAME, data=DATA_DIRECTORY).score("files/scores.tsv", "truth.tsv")

    print(f"comp.score: {min(measure_seconds(score_in_process) for _ in range(3)):.2f} s")


def benchmark_writing():
    comp, rng = kit.Competition.load(NAME, data=DATA_DIRECTORY), np.random.default_rng(0)
    ontology, ids = comp.task.ontology, pd.Index([f"P{i:06}" for i in range(100_000)])
    labels = comp.problem.y[comp.problem.y.getnnz(axis=1) > 137]
    scores = labels[rng.integers(labels.shape[0], size=len(ids))].astype(np.float32)
    scores.data = rng.uniform(0.01, 1, scores.nnz).astype(np.float32)
    comp.tables.test_ids = ids
    kit_time = measure_seconds(comp.submission_format.write, scores, None, Path("kit.tsv"))
    rows, columns = scores.nonzero()
    table = pd.DataFrame(
        {"id": ids[rows], "term": ontology.terms[columns], "score": scores.data.round(3)}
    )
    pandas_time = measure_seconds(
        lambda: table.to_csv("pandas.tsv", sep="\t", header=False, index=False)
    )
    print(f"{len(table):,} rows: to_csv {pandas_time:.1f} s, ", end="")
    print(f"kit {kit_time:.1f} s ({pandas_time / kit_time:.1f}x)")


def benchmark_ridge():
    comp = kit.Competition.load(NAME, data=DATA_DIRECTORY)
    directory = DATA_DIRECTORY / "embeddings/esm2_t6_8M"
    rows = pd.Index(np.load(directory / "train_ids.npy")).get_indexer(comp.train["EntryID"])
    X = np.float32(np.load(directory / "train_embeds.npy")[rows])
    y = comp.problem.y[:, np.argsort(-comp.problem.y.getnnz(axis=0))[:1500]]
    y_dense, model = np.float32(y.toarray()), Ridge(scale=False)
    expected, reference_time = time_call(
        lambda: [linear_model.Ridge(penalty).fit(X, y_dense).coef_.T for penalty in model.penalties]
    )
    actual, kit_time = time_call(lambda: list(map(model.fit(X, y).coefficients, model.penalties)))
    np.testing.assert_allclose(actual, expected, atol=0.01)
    speedup = reference_time / kit_time
    print(f"scikit-learn {reference_time:.2f} s, kit {kit_time:.2f} s ({speedup:.1f}x)")


def benchmark_size(protein_count=142_246):
    """Run the notebooks at the competition's size, with one epoch, two folds and no DIAMOND.

    The networks are refitted on all rows, so they use more memory than they would with five folds.
    """
    run_command("simulate", NAME, "-o", "files", "--size", protein_count)
    os.environ["PATH"] = ""
    replacements = {
        "epochs = 20": "epochs = 1",
        "epochs=8": "epochs=1",
        "count = 5": "count = 2",
        "[submission]": "[training]\nrefit = true\n[submission]",
    }
    for path, (old, new) in product(Path("notebooks", NAME).glob("*.*"), replacements.items()):
        path.write_text(path.read_text().replace(old, new))
    for notebook in range(1, 9):
        with track_peak_memory() as peak:
            elapsed = measure_seconds(
                run_command, "run", NAME, "--data", "files", "--only", notebook
            )
        directories = [path for path in (Path("data"), Path("submissions")) if path.exists()]
        disk = sum(map(get_size_bytes, directories)) / 1e9
        print(f"{notebook}: {elapsed:.0f} s, {peak[0]:.1f} GB, {disk:.1f} GB of disk", flush=True)


BENCHMARKS = {
    "sequence": benchmark_sequence,
    "scoring": benchmark_scoring,
    "writing": benchmark_writing,
    "ridge": benchmark_ridge,
    "size": benchmark_size,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        BENCHMARKS[sys.argv[1]](*sys.argv[2:])
