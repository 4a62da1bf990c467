"""Name each run after the steps of its pipeline, and tabulate and plot the results."""

from typing import Any

import numpy as np
import pandas as pd

from kit.plots.canvas import Plot, canvas, label

KMER_LENGTHS = (6, 8, 10)
NORMALISATIONS = ("clr", "log_by_column", "relative", "tfidf")
STEP_COLUMNS = ["k", "normalisation", "reduction", "model"]
_MAX_PLOTTED_CLASSES = 10


def format_run_name(k: int, normalisation: str, reduction: str, model: str) -> str:
    """Build a run name from the steps of a pipeline.

    Parameters
    ----------
    k : int
        Length of the k-mers.
    normalisation, reduction, model : str
        Names of the steps, without hyphens.

    Returns
    -------
    str
        A name such as "k8-clr-pca-logistic".
    """
    return f"k{k}-{normalisation}-{reduction}-{model}"


def summarize_runs(comp: Any) -> pd.DataFrame:
    """Tabulate the comparable runs whose names come from `format_run_name`.

    Parameters
    ----------
    comp : Competition
        The competition whose runs are listed.

    Returns
    -------
    DataFrame of shape (n_runs, 6)
        The `STEP_COLUMNS`, "log loss" and "seconds".
    """
    runs = comp.runs().query("comparable")
    steps = runs["name"].str.extract(r"^k(\d+)-(\w+)-(\w+)-(\w+)$").set_axis(STEP_COLUMNS, axis=1)
    summary = steps.assign(**{"log loss": runs["cv"], "seconds": runs["seconds"]}).dropna()
    return summary.astype({"k": int}).round({"log loss": 3, "seconds": 2})


def pivot_by_k(summary: pd.DataFrame) -> pd.DataFrame:
    """Pivot a summary of runs for display.

    Parameters
    ----------
    summary : DataFrame of shape (n_runs, 6)
        The result of `summarize_runs`.

    Returns
    -------
    DataFrame of shape (n_pipelines, 2 * n_kmer_lengths)
        The log loss and the seconds for each k. A missing run is an empty string.
    """
    table = summary.pivot(index=STEP_COLUMNS[1:], columns="k", values=["log loss", "seconds"])
    return table.astype(object).where(table.notna(), "")


def plot_by_class(
    x: Any, y: Any, classes: pd.Series, *, title: str, x_label: str, y_label: str
) -> Plot:
    """Draw a scatter plot of the samples, coloured by class.

    Parameters
    ----------
    x, y : array-like of shape (n_samples,)
        Coordinates.
    classes : Series of shape (n_samples,)
        Class labels. Only the first 10 classes are drawn.
    title, x_label, y_label : str
        Text of the figure and its axes.

    Returns
    -------
    Plot
        The figure.
    """
    figure, axes = canvas(title, x_label, y_label, 7, 4.2)
    x, y = np.asarray(x), np.asarray(y)
    for name, rows in list(classes.groupby(classes).indices.items())[:_MAX_PLOTTED_CLASSES]:
        # Matplotlib omits labels that start with an underscore, so prefix a space.
        axes.plot(x[rows], y[rows], "o", alpha=0.6, label=f" {label(name)}")
    axes.legend(frameon=False)
    return figure
