"""Plots for notebooks. Each returns a matplotlib figure, which a cell displays as its result."""

from kit.plots.eda import correlations, distributions, summary, target
from kit.plots.relations import plot_relations
from kit.plots.results import bars, cv_against_leaderboard, fold_scores, out_of_fold

__all__ = [
    "bars",
    "correlations",
    "cv_against_leaderboard",
    "distributions",
    "fold_scores",
    "out_of_fold",
    "plot_relations",
    "summary",
    "target",
]
