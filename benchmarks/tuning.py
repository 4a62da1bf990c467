"""Compare untuned LightGBM with tuned LightGBM on a holdout, with and without pruning.

python benchmarks/tuning.py house MINUTES       (each of five folds is the holdout once)
python benchmarks/tuning.py proteins MINUTES    (the homology table by log loss, one fold)
"""

import os
import sys
import tempfile
from contextlib import chdir
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold
from timing import run_command

import kit

DATA_DIRECTORY = Path(os.environ["KIT_TEST_DATA"])


def load_house_prices():
    table = pd.read_csv(DATA_DIRECTORY / "tabular/house-prices/train.csv").iloc[:, 1:]
    table = table.rename(columns={"SalePrice": "y"})
    splits = KFold(5, shuffle=True, random_state=2027).split(table)
    return table, splits, ["--metric", "rmsle"], lambda y, p: (np.log1p(y) - np.log1p(p)) ** 2


def load_proteins():
    table = kit.io.read_table(
        DATA_DIRECTORY / "homology/bio_train.dat.gz", names=["block", "example", "y"]
    )
    splits = islice(GroupKFold(5).split(table, groups=table["block"]), 1)
    options = ["--metric", "logloss", "--group", "block", "--drop", "block"]
    return table.drop(columns="example"), splits, options, lambda y, p: -np.log(abs(1 - y - p))


def compare_methods(train, test, options, minutes):
    """Return each method's test predictions and number of trials."""
    Path("files").mkdir()
    train.to_csv("files/train.csv", index_label="id")
    test.drop(columns="y").to_csv("files/test.csv", index_label="id")
    run_command("new", "t", "--data", "files", "--id", "id", "--target", "y", *options)
    comp, model = kit.Competition.load("t"), kit.models.LightGBM()
    results = {"untuned": (comp.cross_validate("untuned", model, *comp.inputs()).test, 0)}
    for name, prune in {"pruned": True, "unpruned": False}.items():
        run = comp.tune(name, model, *comp.inputs(), minutes=minutes, prune=prune)
        results[name] = run.test, sum(search["trials"] for search in run.details["searches"])
    return results


if __name__ == "__main__":
    load_dataset = {"house": load_house_prices, "proteins": load_proteins}[sys.argv[1]]
    table, splits, options, loss = load_dataset()
    losses, trials = [], []
    for train_rows, test_rows in splits:
        test = table.iloc[test_rows]
        with tempfile.TemporaryDirectory() as workspace, chdir(workspace):
            results = compare_methods(table.iloc[train_rows], test, options, float(sys.argv[2]))
        losses.append(pd.DataFrame({name: loss(test["y"], p) for name, (p, _) in results.items()}))
        trials.append({name: count for name, (_, count) in results.items()})
    row_losses = pd.concat(losses)
    improvements = row_losses.rsub(row_losses["untuned"], axis=0)
    improvements = improvements.groupby(table["block"]).mean() if "block" in table else improvements
    mean_losses = row_losses.mean() ** (0.5 if sys.argv[1] == "house" else 1)
    z_scores = improvements.mean() / improvements.sem()
    summary = {
        "loss": mean_losses,
        "improvement in standard errors": z_scores,
        "trials": pd.DataFrame(trials).mean(),
    }
    print(pd.DataFrame(summary).to_string())
