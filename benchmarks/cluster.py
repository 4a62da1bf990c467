"""Compare a loopback Dask cluster with local processes, on folds of ten seconds or more.

    python benchmarks/cluster.py [NAME ...]

With names, it instead runs the demos of those shipped competitions on the cluster and locally.
"""

import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import chdir, nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from timing import KIT, measure_seconds, run_command, time_call

import kit

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from loopback import dask_cluster


def measure_overhead(address):
    """Time four folds on two workers and in two local processes, alternately."""
    Path("files").mkdir()
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(100_000, 50))).add_prefix("f")
    table.assign(y=rng.integers(2, size=len(table))).to_csv("files/train.csv", index_label="id")
    table[:5000].to_csv("files/test.csv", index_label="id")
    run_command("new", "t", "--data", "files", "--id", "id", "--target", "y", "--metric", "auc")
    comp, model = kit.Competition.load("t"), ExtraTreesClassifier(60)
    comp.settings = comp.tables.settings = comp.settings.model_copy(
        update={"folds": comp.settings.folds.model_copy(update={"count": 4})}
    )

    def time_folds(context, seed):
        def cross_validate():
            with context:
                return comp.cross_validate("m", model, *comp.inputs(), jobs=2, seeds=[seed])

        shutil.rmtree("data/t/runs", ignore_errors=True)
        run, elapsed = time_call(cross_validate)
        return elapsed, run.seconds / 4, run.test

    for seed in (0, 1):
        local_seconds, fold_seconds, local_predictions = time_folds(nullcontext(), seed)
        cluster_seconds, _, cluster_predictions = time_folds(kit.cluster.using(address), seed)
        print(
            f"Folds of {fold_seconds:.1f} s: local {local_seconds:.1f} s, "
            f"cluster {cluster_seconds:.1f} s ({cluster_seconds / local_seconds - 1:+.1%}), "
            f"same predictions: {np.array_equal(local_predictions, cluster_predictions)}"
        )
    with socket.create_server(("127.0.0.1", 0)) as server:
        args = [KIT, "run", "t", "--scheduler", f"127.0.0.1:{server.getsockname()[1]}"]
        print(
            f"Timeout of an unresponsive scheduler: {measure_seconds(subprocess.run, args):.1f} s"
        )


def run_demo(name, *options):
    """Return the elapsed seconds, the ensemble's test predictions and the submission's bytes."""
    shutil.rmtree(Path("data", name), ignore_errors=True)
    elapsed = measure_seconds(run_command, "run", name, "--demo", *options)
    comp = kit.Competition.load(name, demo=True)
    return elapsed, comp.run("ensemble").test, comp.log.current.read_bytes()


def compare_demo_runs(name, address):
    cluster_seconds, cluster_predictions, cluster_file = run_demo(name, "--scheduler", address)
    local_seconds, local_predictions, local_file = run_demo(name)
    print(
        f"{name}: cluster {cluster_seconds:.0f} s, local {local_seconds:.0f} s, "
        f"same file: {cluster_file == local_file}, "
        f"largest difference {abs(cluster_predictions - local_predictions).max():.1g}",
        flush=True,
    )


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as workspace,
        chdir(workspace),
        dask_cluster(Path(workspace)) as (address, _),
    ):
        for name in sys.argv[1:]:
            compare_demo_runs(name, address)
        if not sys.argv[1:]:
            measure_overhead(address)
