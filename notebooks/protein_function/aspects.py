"""Tabulate and plot the runs' out-of-fold scores in each aspect of the ontology."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from kit.metrics.cafa import curves, summary
from kit.plots.canvas import Plot, canvas

# The number of terms that the write-up's models predict in each aspect.
TERM_COUNTS = {"BPO": 1500, "CCO": 800, "MFO": 800}


def summarize_runs(comp: Any, runs: Iterable[Any], metric: str = "fmax") -> pd.DataFrame:
    """Tabulate an out-of-fold metric for each run and aspect.

    Parameters
    ----------
    comp : Competition
        The competition that stores the runs.
    runs : iterable of Run or str
        Runs or their names.
    metric : {"fmax", "smin"}
        The metric to report.

    Returns
    -------
    DataFrame of shape (n_runs, n_aspects + 2)
        The metric in each aspect, its "mean", and the training time in "seconds".
    """
    rows = {}
    for run in map(comp.run, runs):
        scores = summary(curves(comp.task.ontology, comp.problem.y, run.oof))[metric]
        rows[run.name] = {**scores, "mean": scores.mean(), "seconds": round(run.seconds)}
    return pd.DataFrame.from_dict(rows, orient="index").round(3)


def plot_precision_recall(comp: Any, run: Any) -> Plot:
    """Draw a run's precision-recall curve in each aspect, with a marker at its Fmax.

    Parameters
    ----------
    comp : Competition
        The competition that provides the ontology and the true terms.
    run : Run
        The run whose out-of-fold scores are evaluated.

    Returns
    -------
    Plot
        The figure.
    """
    title = f"{run.name}, out of fold (dots: Fmax)"
    figure, axes = canvas(title, "weighted recall", "weighted precision", 6, 4.5)
    for aspect, curve in curves(comp.task.ontology, comp.problem.y, run.oof).items():
        curve = curve[curve["coverage"] > 0]
        fmax_indices = [curve["f"].argmax()] if len(curve) else []
        axes.plot(curve["recall"], curve["precision"], "-o", markevery=fmax_indices, label=aspect)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.legend(frameon=False)
    return figure
