"""Plots of feature importances, scores and out-of-fold predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kit.plots.canvas import BLUE, GREY, ORANGE, Plot, canvas, label


def bars(values: Any, title: str, unit: str, most: int = 20) -> Plot:
    """Plot a bar chart of the largest values, such as those of a run's `importance`.

    Parameters
    ----------
    values : Series or mapping of str to float
        One value for each name.
    title : str
        Figure title.
    unit : str
        Label of the value axis.
    most : int
        Maximum number of bars.

    Returns
    -------
    Plot
    """
    top = pd.Series(values, dtype=float).sort_values(ascending=False, kind="stable").iloc[:most]
    figure, axes = canvas(title, unit, "", height=1.2 + 0.24 * max(len(top), 2))
    axes.barh(range(len(top)), top, color=BLUE)
    axes.set_yticks(range(len(top)), [label(name, 36) for name in top.index])
    axes.invert_yaxis()
    return figure


def fold_scores(runs: Sequence[Any]) -> Plot:
    """Plot each run's fold scores and its overall CV score.

    Parameters
    ----------
    runs : sequence of Run
        Runs that were scored with the same metric.

    Returns
    -------
    Plot
    """
    title = "Each fold (grey) and all folds together (orange)"
    figure, axes = canvas(title, runs[0].metric, "", height=1.2 + 0.35 * len(runs))
    for i, run in enumerate(runs):
        axes.plot(run.fold_scores, [i] * len(run.fold_scores), "o", color=GREY, alpha=0.6)
        axes.plot(run.cv, i, "D", color=ORANGE)
    axes.set_yticks(range(len(runs)), [label(run.name) for run in runs])
    axes.set_ylim(len(runs) - 0.5, -0.5)
    return figure


def cv_against_leaderboard(table: pd.DataFrame) -> Plot:
    """Plot the submissions' leaderboard scores against their CV scores.

    Parameters
    ----------
    table : DataFrame with the columns `cv`, `public` and `private`
        One row per submission. The points are numbered from 1 in row order.

    Returns
    -------
    Plot
    """
    figure, axes = canvas("Does CV track the leaderboard?", "CV", "leaderboard", 6, 4.5)
    for name, color in {"public": BLUE, "private": ORANGE}.items():
        if table[name].notna().any():
            axes.plot(table["cv"], table[name], "o", color=color, label=name)
    for i, point in enumerate(zip(table["cv"], table["public"], strict=True), 1):
        axes.annotate(str(i), point, (4, 4), textcoords="offset points", color=GREY, size=8)
    axes.legend(frameon=False)
    return figure


def out_of_fold(y: np.ndarray, oof: np.ndarray, classes: Sequence[Any] = ()) -> Plot:
    """Plot out-of-fold predictions as a confusion matrix, class histograms or a scatter plot.

    Parameters
    ----------
    y : ndarray of shape (n_rows,) or (n_rows, n_targets)
        The encoded target, in which classes are indices from 0.
    oof : ndarray of the shape of `y`, or of shape (n_rows, n_classes)
        Out-of-fold predictions. Rows with NaN are skipped, and at most 20,000 are sampled.
    classes : sequence of shape (n_classes,)
        Class labels. Required for a multiclass target.

    Returns
    -------
    Plot
    """
    predicted_rows = np.flatnonzero(~np.isnan(oof.reshape(len(oof), -1)[:, 0]))
    rows = np.random.default_rng(0).permutation(predicted_rows)[:20_000]
    y, oof = y[rows], oof[rows]
    if oof.ndim > y.ndim:
        return _plot_confusion_matrix(y, oof.argmax(axis=1), classes)
    if np.isin(y, (0, 1)).all():
        figure, axes = canvas("Out-of-fold predictions by true class", "prediction", "density")
        edges = np.histogram_bin_edges(oof, 40)
        for i, (name, color) in enumerate(zip(classes or "01", (BLUE, ORANGE), strict=False)):
            if np.any(y == i):
                text = f" {label(name)}"  # A legend omits labels that start with an underscore.
                axes.hist(oof[y == i], edges, density=True, color=color, alpha=0.6, label=text)
        axes.legend(frameon=False)
        return figure
    figure, axes = canvas("Out-of-fold predictions by target", "target", "prediction", 6, 4.5)
    axes.plot(y.ravel(), oof.ravel(), ".", color=BLUE, alpha=0.3, markersize=4)
    axes.axline((y.mean(), y.mean()), slope=1, color=GREY)
    return figure


def _plot_confusion_matrix(y: np.ndarray, predicted: np.ndarray, classes: Sequence[Any]) -> Plot:
    largest = np.sort(pd.Series(y).value_counts().index[:30])
    y, predicted = (np.where(np.isin(labels, largest), labels, -1) for labels in (y, predicted))
    matrix = pd.crosstab(y, predicted, normalize="index").reindex(index=largest, columns=largest)
    figure, axes = canvas("Out-of-fold confusion matrix", "predicted class", "true class", 7, 5.5)
    image = axes.imshow(matrix.fillna(0), cmap="Blues", vmin=0, vmax=1)
    for (row, column), fraction in np.ndenumerate(matrix):
        if len(largest) <= 12 and fraction >= 0.005:
            color = "white" if fraction > 0.5 else "black"
            axes.text(column, row, f"{fraction:.0%}", ha="center", va="center", size=7, color=color)
    names = [label(classes[i]) for i in largest]
    axes.set_xticks(range(len(names)), names, rotation=90, size=8)
    axes.set_yticks(range(len(names)), names, size=8)
    figure.colorbar(image, shrink=0.7, label="fraction of the true class")
    return figure
