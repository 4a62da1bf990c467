"""Measure the side-table features on simulated customers and their transactions.

python benchmarks/side_tables.py peer [ROWS]      (speed and holdout AUC, beside Featuretools)
python benchmarks/side_tables.py memory [ROWS]    (peak memory of `kit new` and of the features)

Featuretools 1.31 predates pandas 3. Run `peer` in an environment that has pandas 2.
"""

import sys
import tempfile
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import roc_auc_score
from timing import run_command, time_call, track_peak_memory

import kit
from kit.features import SideFeatures, SideTable

ROWS_PER_CUSTOMER = 30
START = pd.Timestamp("2024-01-01")


def simulate_tables(row_count, first_id=0, seed=0):
    """Return customers, whose target depends on their transactions before `date`, and those."""
    rng, count = np.random.default_rng(seed), row_count // ROWS_PER_CUSTOMER
    cutoffs, owners = rng.integers(10, 13, count) * 30, rng.integers(0, count, row_count)
    days, amounts = rng.random(row_count) * 365, rng.lognormal(size=row_count).round(2)
    channels = rng.integers(0, 12, row_count)
    age = cutoffs[owners] - days
    effects = (age > 0) * (0.3 * np.log1p(amounts) * (channels == 0) + 0.3 * (age < 30))
    signal = np.bincount(owners, effects + 0.05 * (age > 0) * amounts, count)
    customers = pd.DataFrame(
        {
            "customer_id": np.arange(count) + first_id,
            "date": START + pd.to_timedelta(cutoffs, "D"),
            "y": (signal + rng.normal(0, 0.5, count) > np.median(signal)).astype(int),
        }
    )
    transactions = pd.DataFrame(
        {
            "customer_id": owners + first_id,
            "time": START + pd.to_timedelta((days * 86_400).astype(int), "s"),
            "amount": amounts,
            "quantity": rng.integers(1, 9, row_count),
            "channel": pd.Categorical.from_codes(channels, list("abcdefghijkl")),
        }
    )
    return customers, transactions


def build_kit_features(customers, transactions):
    table = SideTable(
        "transactions", transactions, "one_to_many", "customer_id", time="time", cutoff="date"
    )
    return SideFeatures([table]).fit_transform(customers[["customer_id", "date"]]).iloc[:, 2:]


def build_featuretools_features(customers, transactions):
    """Run deep feature synthesis with its default primitives and the same cutoffs."""
    import featuretools as ft

    entities = ft.EntitySet()
    entities.add_dataframe(customers[["customer_id"]].copy(), "customers", index="customer_id")
    entities.add_dataframe(
        transactions.copy(), "transactions", index="row", make_index=True, time_index="time"
    )
    entities.add_relationship("customers", "customer_id", "transactions", "customer_id")
    matrix, _ = ft.dfs(
        entityset=entities,
        target_dataframe_name="customers",
        cutoff_time=customers[["customer_id", "date"]].rename(columns={"date": "time"}),
        include_cutoff_time=False,
    )
    matrix = matrix.reindex(customers["customer_id"]).reset_index(drop=True)
    return matrix.astype(dict.fromkeys(matrix.select_dtypes("number"), float))


def compare_with_featuretools(row_count=1_000_000):
    customers, transactions = simulate_tables(row_count)
    builders = {"kit": build_kit_features, "featuretools": build_featuretools_features}
    if find_spec("featuretools") is None:
        print("Featuretools is not installed, so only kit is measured.")
        del builders["featuretools"]
    y, cut = customers["y"], len(customers) * 7 // 10
    for name, build_features in builders.items():
        build_features(*simulate_tables(600))  # The imports are not timed.
        X, seconds = time_call(build_features, customers, transactions)
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        model = LGBMClassifier(verbose=-1).fit(X[:cut], y[:cut])
        auc = roc_auc_score(y[cut:], model.predict_proba(X[cut:])[:, 1])
        print(f"{name}: {X.shape[1]} features in {seconds:.2f} s, holdout AUC {auc:.4f}")


def write_competition(row_count, chunk_size=1_500_000):
    """Write the files in chunks, so that the simulation does not set the peak memory."""
    Path("files").mkdir()
    chunks = []
    for start in range(0, row_count, chunk_size):
        customers, transactions = simulate_tables(min(chunk_size, row_count - start), start, start)
        transactions.to_csv("files/transactions.csv", index=False, header=not start, mode="a")
        chunks.append(customers)
    customers = pd.concat(chunks).sample(frac=1, random_state=0)
    cut = len(customers) * 7 // 10
    customers[:cut].to_csv("files/train.csv", index=False)
    customers[cut:].drop(columns="y").to_csv("files/test.csv", index=False)


def measure_memory(row_count=30_000_000):
    with tempfile.TemporaryDirectory() as workspace, chdir(workspace):
        write_competition(row_count)
        options = "--data", "files", "--id", "customer_id", "--target", "y"
        with track_peak_memory() as peak:
            _, seconds = time_call(run_command, "new", "simulated", *options)
        print(f"kit new: {seconds:.1f} s, {peak[0]:.2f} GB")
        with track_peak_memory() as peak:
            (X, _), seconds = time_call(kit.Competition.load("simulated").inputs, True)
        print(f"{X.shape[1]} features from {row_count:,} rows: {seconds:.1f} s, {peak[0]:.2f} GB")


if __name__ == "__main__":
    run_benchmark = {"peer": compare_with_featuretools, "memory": measure_memory}[sys.argv[1]]
    run_benchmark(*map(int, sys.argv[2:]))
