"""A diagram of the relations between tables, with their coverage."""

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from kit.plots.canvas import BLUE, GREY, ORANGE, Plot, label

_COLUMN_POSITIONS = 0.0, 0.42, 0.84  # of the main table, its side tables, and their children


def plot_relations(relations: pd.DataFrame) -> Plot:
    """Draw the side tables as a tree, beside the fraction of train and test rows that each covers.

    Parameters
    ----------
    relations : DataFrame of shape (n_side_tables, 8)
        The result of `Competition.list_relations`.

    Returns
    -------
    Plot
    """
    row_count = len(relations)
    figure = Plot((10, 1.3 + 0.7 * max(row_count, 1)), layout="constrained")
    tree, bars = figure.subplots(1, 2, sharey=True, width_ratios=(2.3, 1))
    tree.set_title("Relations between the tables", loc="left")
    tree.set(xlim=(-0.02, 1.15), ylim=(row_count - 0.4, -1))
    tree.set_axis_off()
    box = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": GREY}
    tree.text(0, -0.7, "train and test", size=9, weight="bold", va="center", bbox=box)
    indices = {name: index for index, name in enumerate(relations["table"])}
    for index, row in enumerate(relations.itertuples()):
        depth = 1 if pd.isna(row.parent) else 2
        start, end = _COLUMN_POSITIONS[depth - 1] + 0.03, _COLUMN_POSITIONS[depth]
        top = indices.get(row.parent, -0.7)
        tree.plot([start, start, end], [top, index, index], color=GREY, linewidth=1)
        text = f"{label(row.table, 24)}\n{row.rows:,} rows"
        tree.text(end, index, text, size=9, va="center", bbox=box)
        caption = f"{row.relation.replace('_', '-')} on {label(row.key, 22)}"
        tree.text(start + 0.015, index - 0.05, caption, size=8, va="bottom")
        if pd.notna(row.time):
            caption = f"earlier rows only, by {label(row.time, 16)}"
            tree.text(start + 0.015, index + 0.07, caption, size=8, va="top")
    for name, offset, color in (("train", -0.17, BLUE), ("test", 0.17, ORANGE)):
        if relations[name].notna().any():
            positions = np.arange(row_count) + offset
            drawn = bars.barh(positions, relations[name], 0.32, color=color, label=name)
            bars.bar_label(drawn, fmt="{:.0%}", size=8, padding=2)
    bars.set_title("Coverage", loc="left")
    bars.set(xlim=(0, 1.18), xticks=(0, 0.5, 1), yticks=(), xlabel="rows that have a related row")
    bars.xaxis.set_major_formatter(PercentFormatter(1))
    bars.spines[["top", "right"]].set_visible(False)
    if row_count:
        bars.legend(loc="upper left", ncols=2, frameon=False, fontsize=8)
    return figure
