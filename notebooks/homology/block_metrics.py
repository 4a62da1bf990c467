"""Tables of the contest's four metrics, and plots of per-block values."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from kit.metrics import block_table
from kit.plots.canvas import BLUE, GREY, Plot, canvas

DECIMALS = {"top1": 3, "rkl": 1, "rms": 4, "apr": 3}


def score_blocks(comp: Any, run: Any) -> pd.DataFrame:
    """Score a run's out-of-fold predictions in each block.

    Parameters
    ----------
    comp : Competition
    run : Run or str

    Returns
    -------
    DataFrame of shape (n_blocks, 4)
        One column per metric.
    """
    rows = comp.problem.scored
    return block_table(comp.problem.groups[rows], comp.problem.y[rows], comp.run(run).oof[rows])


def summarize_runs(comp: Any, runs: Iterable[Any]) -> pd.DataFrame:
    """Tabulate each metric's mean and standard error over the blocks.

    Parameters
    ----------
    comp : Competition
    runs : iterable of Run or str

    Returns
    -------
    DataFrame of shape (n_runs, 5)
        The four formatted metrics and the training time.
    """
    rows = {
        run.name: _format_metrics(score_blocks(comp, run)) | {"seconds": round(run.seconds, 1)}
        for run in map(comp.run, runs)
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def compare_runs(comp: Any, run: Any, baselines: Iterable[Any]) -> pd.DataFrame:
    """Tabulate a run's metrics minus each baseline's, with paired standard errors.

    Parameters
    ----------
    comp : Competition
    run : Run or str
    baselines : iterable of Run or str

    Returns
    -------
    DataFrame of shape (n_baselines, 4)
    """
    scores, name = score_blocks(comp, run), comp.run(run).name
    rows = {
        f"{name} minus {baseline.name}": _format_metrics(scores - score_blocks(comp, baseline), "+")
        for baseline in map(comp.run, baselines)
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def _format_metrics(scores: pd.DataFrame, sign: str = "") -> dict[str, str]:
    return {
        name.upper(): f"{scores[name].mean():{sign}.{digits}f} ± {scores[name].sem():.{digits}f}"
        for name, digits in DECIMALS.items()
    }


def plot_sorted_values(values: pd.Series, title: str, y_label: str) -> Plot:
    """Plot one bar per block, in ascending order.

    Parameters
    ----------
    values : Series of shape (n_blocks,)
    title, y_label : str

    Returns
    -------
    Plot
    """
    figure, axes = canvas(title, "blocks, sorted by this value", y_label)
    axes.bar(range(len(values)), values.sort_values(), width=1, color=BLUE)
    return figure


def plot_feature_ranges(feature: pd.Series, blocks: pd.Series, y: pd.Series) -> Plot:
    """Plot a feature's 10th to 90th percentile in each block, with the positives as points.

    Parameters
    ----------
    feature, blocks, y : Series of shape (n_rows,)
        Each row's feature value, block id and label.

    Returns
    -------
    Plot
    """
    title = f"{feature.name} in each block (grey: middle 80%; blue: homologues)"
    figure, axes = canvas(title, "blocks, sorted by their median", str(feature.name))
    quantiles = feature.groupby(blocks).quantile([0.1, 0.5, 0.9]).unstack().sort_values(0.5)
    axes.vlines(range(len(quantiles)), quantiles[0.1], quantiles[0.9], color=GREY, linewidth=2)
    positions = quantiles.index.get_indexer(blocks[y == 1])
    axes.plot(positions, feature[y == 1], ".", color=BLUE, markersize=3)
    return figure
