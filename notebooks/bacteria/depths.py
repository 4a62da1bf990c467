"""Tables and plots of the rows and runs at each read depth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from decamers import COLUMNS, MAX_DEEP_GCD, MILLION
from matplotlib import colormaps
from matplotlib.lines import Line2D
from sklearn.decomposition import PCA

from kit.plots.canvas import GREY, Plot, label

_MAX_POINTS = 4000


def tabulate_accuracy(runs: Sequence[Any], y: np.ndarray, X: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the out-of-fold accuracy of each run at each read depth.

    Parameters
    ----------
    runs : sequence of Run
    y : ndarray of shape (n_rows,)
        The class index of each training row.
    X : DataFrame of shape (n_rows, 287)
        The result of `decamers.recover_counts`.

    Returns
    -------
    DataFrame of shape (n_runs, n_depths + 2)
        The last two columns are the overall accuracy and the training time.
    """
    is_correct = pd.DataFrame({run.name: run.oof.argmax(axis=1) == y for run in runs})
    table = is_correct.groupby((MILLION // X["gcd"]).rename("reads")).mean().T
    seconds = [round(run.seconds) for run in runs]
    return table.assign(all=is_correct.mean(), seconds=seconds).round(4)


def assign_segments(X: pd.DataFrame, probabilities: np.ndarray) -> np.ndarray:
    """Assign each row to a segment of the blend.

    Parameters
    ----------
    X : DataFrame of shape (n_rows, 287)
        The result of `decamers.recover_counts`.
    probabilities : ndarray of shape (n_rows, n_classes)
        Predictions of `NearDuplicateClassifier`, which reach 1 only for a near-duplicate.

    Returns
    -------
    ndarray of shape (n_rows,)
        "deep", "near-duplicate", "1000 reads" or "100 reads".
    """
    has_near_duplicate = probabilities.max(axis=1) > 1 - 1e-9
    depth_names = (MILLION // X["gcd"]).astype(str) + " reads"
    shallow_segments = np.where(has_near_duplicate, "near-duplicate", depth_names)
    return np.where(X["gcd"] <= MAX_DEEP_GCD, "deep", shallow_segments)


def plot_pca(X: pd.DataFrame, y: pd.Series, X_test: pd.DataFrame) -> Plot:
    """Plot the first two principal components at each read depth.

    Parameters
    ----------
    X : DataFrame of shape (n_rows, 287)
        The training counts, which are coloured by species.
    y : Series of shape (n_rows,)
        The species.
    X_test : DataFrame of shape (n_test_rows, 287)
        The test counts, which are drawn in black.

    Returns
    -------
    Plot
    """
    figure = Plot((10, 9.6), layout="constrained")
    codes, species = pd.factorize(y, sort=True)
    colours = colormaps["tab10"](np.arange(len(species)) % 10)
    for position, gcd in enumerate(np.unique(X["gcd"]), 1):
        rows = np.flatnonzero(X["gcd"] == gcd)[:_MAX_POINTS]
        test_rows = np.flatnonzero(X_test["gcd"] == gcd)[:_MAX_POINTS]
        axes = figure.add_subplot(2, 2, position, xlabel="component 1", ylabel="component 2")
        axes.set_title(f"{MILLION // gcd:,} reads (gcd {gcd:,})", loc="left")
        pca = PCA(2, whiten=True, random_state=0).fit(X.iloc[rows][COLUMNS])
        points = pca.transform(X.iloc[rows][COLUMNS])
        axes.scatter(points[:, 0], points[:, 1], s=14, c=colours[codes[rows]], linewidths=0)
        if len(test_rows):
            points = pca.transform(X_test.iloc[test_rows][COLUMNS])
            axes.scatter(points[:, 0], points[:, 1], s=1.5, c="black", linewidths=0)
    handles = [Line2D([], [], marker="o", linestyle="", color=c) for c in [*colours, "black"]]
    names = [*(label(name.replace("_", " ")) for name in species), "test rows"]
    figure.legend(handles, names, loc="outside lower center", ncols=4, frameon=False)
    return figure


def plot_drift(train_spectra: np.ndarray, test_spectra: np.ndarray, species: Sequence[str]) -> Plot:
    """Plot each training spectrum's distance to its test spectrum and to the nearest species.

    Parameters
    ----------
    train_spectra, test_spectra : ndarray of shape (n_classes, 286)
    species : sequence of str of length n_classes

    Returns
    -------
    Plot
    """
    pairwise_distances = np.abs(train_spectra[:, None] - train_spectra).sum(axis=2) / 2
    nearest_distances = (pairwise_distances + np.eye(len(species))).min(axis=1)
    drift_distances = np.abs(train_spectra - test_spectra).sum(axis=1) / 2
    positions = np.arange(len(species))

    figure = Plot((8, 3.8), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="total variation distance")
    axes.set_title("How far each training strain is from ...", loc="left")
    axes.hlines(positions, drift_distances, nearest_distances, color=GREY, linewidth=1)
    axes.plot(drift_distances, positions, "o", label="its test strain")
    axes.plot(nearest_distances, positions, "o", label="the nearest other species")
    axes.set_yticks(positions, [label(name.replace("_", " ")) for name in species])
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
