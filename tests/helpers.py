"""Small simulated competitions."""

import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import tomlkit

import kit
from kit.scaffold import create

KIT = [sys.executable, "-m", "kit"]
METRIC = {"binary": "auc", "multiclass": "logloss", "regression": "rmse"}


def make_table(task="binary", n=300, seed=0):
    """Two numbers and a category, which together predict `y`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"id": np.arange(n), "a": rng.normal(size=n), "b": rng.normal(size=n)})
    frame["c"] = rng.choice(list("pqr"), n)
    signal = 2 * frame["a"] - frame["b"] + (frame["c"] == "p") + rng.normal(size=n) * 0.7
    frame["y"] = {
        "binary": (signal > 0).astype(int),
        "multiclass": np.array(["cat", "dog", "emu"])[np.digitize(signal, [-1, 1.5])],
        "regression": signal + 20,
    }[task]
    return frame


def write_files(frame, sample=None, targets=("y",), directory="files"):
    """Split the last third off as the test set, and write its truth beside the directory."""
    directory, cut = Path(directory), len(frame) * 2 // 3
    directory.mkdir(exist_ok=True)
    test = frame.iloc[cut:]
    frame.iloc[:cut].to_csv(directory / "train.csv", index=False)
    test.drop(columns=list(targets)).to_csv(directory / "test.csv", index=False)
    test[["id", *targets]].to_csv("truth.csv", index=False)
    if sample is not None:
        test[["id"]].assign(**sample).to_csv(directory / "sample_submission.csv", index=False)
    return directory


def make_competition(task="binary", frame=None, sample=None, **settings):
    settings = {"id": "id", "target": "y", "task": task, "metric": METRIC.get(task)} | settings
    targets = [settings["target"]] if isinstance(settings["target"], str) else settings["target"]
    directory = write_files(make_table(task) if frame is None else frame, sample, targets)
    notebook_directory = Path("notebooks/toy")
    notebook_directory.mkdir(exist_ok=True)
    (notebook_directory / "competition.toml").write_text(tomlkit.dumps(settings))
    comp = kit.Competition.load("toy", data=directory)
    comp.paths.save_data_directory(comp.data_dir)
    return comp


def get_numeric_features(comp):
    return comp.train[["a", "b"]], comp.test[["a", "b"]]


def write_notebook(name, *cells):
    content = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbformat.write(content, Path("notebooks/toy") / name)


def run_command(*args):
    process = subprocess.run([*KIT, *map(str, args)], capture_output=True, text=True)
    return process.returncode, process.stdout + process.stderr


def create_competition(files, **settings):
    """Run `kit new` on a mapping from file names to frames or text; return it and the output."""
    for name, source in files.items():
        path = Path("files", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, str):
            path.write_text(source, encoding="utf-8")
        elif name.endswith(".parquet"):
            source.to_parquet(path)
        else:
            source.to_csv(path, index=False)
    lines = create.create_competition("toy", Path("files"), None, settings)
    return kit.Competition.load("toy"), "\n".join(lines)


def split_files(frame, sample_value=0.5, target="y"):
    """Return the three files of a competition whose test rows are the last third of `frame`."""
    train, test = frame[: len(frame) * 2 // 3], frame[len(frame) * 2 // 3 :]
    return {
        "train.csv": train,
        "test.csv": test.drop(columns=target).reset_index(drop=True),
        "sample_submission.csv": test[["id"]].assign(**{target: sample_value}),
    }
