"""Exploratory summaries and plots of a table."""

import math

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection

from kit.io.column_types import as_numbers, infer_column_types
from kit.plots.canvas import BLUE, GREY, ORANGE, Plot, canvas, label
from kit.plots.results import bars

_SAMPLE_ROWS = 20_000
_BIN_COUNT = 24


def summary(train: pd.DataFrame, test: pd.DataFrame | None = None) -> pd.DataFrame:
    """Summarize each column: inferred type, dtype, cardinality, missing percentage and range.

    Parameters
    ----------
    train : DataFrame of shape (n_train_rows, n_columns)
        Training table. Distinct values are counted in a sample of 100,000 rows.
    test : DataFrame of shape (n_test_rows, n_columns), optional
        Test table, whose missing percentages are added.

    Returns
    -------
    DataFrame
        One row for each column of `train`, formatted for display.
    """
    numeric = train.select_dtypes("number")
    columns = {
        "kind": infer_column_types(train),
        "type": train.dtypes.astype(str),
        "distinct": _sample_rows(train, 100_000).nunique(),
        "missing %": 100 * train.isna().mean(),
    }
    if test is not None:
        columns["missing % in test"] = 100 * test.isna().mean()
    with np.errstate(invalid="ignore"):
        columns |= {"min": numeric.min(), "mean": numeric.mean(), "max": numeric.max()}
    return pd.DataFrame(columns, index=train.columns).map(
        lambda cell: "" if pd.isna(cell) else f"{cell:.6g}" if isinstance(cell, float) else cell
    )


def target(y: pd.Series | pd.DataFrame) -> Plot:
    """Plot the target: class counts, a histogram, or the means of several target columns.

    Parameters
    ----------
    y : Series of shape (n_rows,) or DataFrame of shape (n_rows, n_targets)
        The target.

    Returns
    -------
    Plot
    """
    if isinstance(y, pd.DataFrame):
        return bars(y.mean(), "The targets with the highest means", "mean")
    if y.dtype.kind not in "iuf" or y.nunique() <= 20:
        return bars(y.value_counts(), f"Rows for each value of {y.name}", "rows")
    figure, axes = canvas(f"Distribution of {y.name}", str(y.name), "rows")
    axes.hist(y, 60, color=BLUE)
    return figure


def distributions(train: pd.DataFrame, test: pd.DataFrame | None = None, most: int = 300) -> Plot:
    """Plot a small histogram of each column, with the test table's as an outline.

    A numeric histogram covers the central 99% of the values, and a categorical one the most
    frequent levels. Strings that seldom repeat are represented by their lengths.

    Parameters
    ----------
    train : DataFrame of shape (n_train_rows, n_columns)
        Training table.
    test : DataFrame of shape (n_test_rows, n_columns), optional
        Test table.
    most : int
        Maximum number of columns to plot.

    Returns
    -------
    Plot
    """
    names = train.columns[:most]
    tables = [_sample_rows(table[names]) for table in (train, test) if table is not None]
    grid_width = int(np.clip(len(names), 3, 5)) if len(names) <= 20 else 8
    grid_height = max(math.ceil(len(names) / grid_width), 1)
    figure = Plot((10, grid_height * 9 / grid_width * 0.85 + 0.5))
    # The histograms share one set of axes, since hundreds of axes would take a minute to draw.
    bounds = 0.01, 0, 0.98, 1 - 0.5 / figure.get_figheight()
    axes = figure.add_axes(bounds, xlim=(0, grid_width), ylim=(-grid_height, 0))
    axes.set_axis_off()
    polygons: list[list[np.ndarray]] = [[], []]
    for i, name in enumerate(names):
        left, bottom = i % grid_width + 0.06, -(i // grid_width) - 0.78
        fractions, caption = _compute_histograms([table[name] for table in tables])
        x = left + np.linspace(0, 0.88, fractions.shape[1] + 1).repeat(2)
        for j, heights in enumerate(fractions / (fractions.max() or 1)):
            polygons[j].append(np.column_stack([x, bottom + 0.55 * np.pad(heights.repeat(2), 1)]))
        axes.text(left, bottom + 0.6, label(name, 130 // grid_width), size=8)
        caption = label(caption, 170 // grid_width)
        axes.text(left, bottom - 0.04, caption, size=7, color=GREY, va="top")
    axes.add_collection(PolyCollection(polygons[0], facecolor=BLUE, alpha=0.6))
    axes.add_collection(PolyCollection(polygons[1], facecolor="none", edgecolor=ORANGE))
    subject = f"the first {most} columns" if train.shape[1] > most else "each column"
    axes.set_title(f"Distribution of {subject}: train in blue, test in orange", loc="left")
    return figure


def _compute_histograms(columns: list[pd.Series]) -> tuple[np.ndarray, str]:
    """Return the fractions of rows, of shape (len(columns), n_bins), and a caption for the bins."""
    pooled = pd.concat(columns)
    if pooled.dtype.kind == "O" and pooled.nunique() > max(pooled.count() * 0.9, _BIN_COUNT):
        lengths = [column.dropna().astype(str).str.len() for column in columns]
        histograms, caption = _compute_histograms(lengths)
        return histograms, f"length {caption}"
    if pooled.dtype.kind in "iufmM" and pooled.nunique() > _BIN_COUNT:
        low, high = np.nanquantile(as_numbers(pooled), [0.005, 0.995])
        edges = np.linspace(low, high if high > low else low + 1, _BIN_COUNT + 1)
        counts = [np.histogram(as_numbers(c).clip(low, high), edges)[0] for c in columns]
        caption = f"{low:.4g} to {high:.4g}" + (" days" if pooled.dtype.kind == "m" else "")
        if pooled.dtype.kind == "M":
            caption = f"{pooled.min():%Y-%m} to {pooled.max():%Y-%m}"
    else:
        levels = pooled.value_counts().index[:_BIN_COUNT]
        levels = levels.sort_values() if pooled.dtype.kind != "O" else levels
        counts = [c.value_counts().reindex(levels, fill_value=0).to_numpy() for c in columns]
        caption = ", ".join(f"{v:.4g}" if isinstance(v, float) else str(v) for v in levels[:8])
    fractions = [count / (count.sum() or 1) if len(count) else [0.0] for count in counts]
    return np.array(fractions), caption or "no values"


def correlations(
    table: pd.DataFrame, y: pd.Series | pd.DataFrame | None = None, most: int = 300
) -> Plot:
    """Plot the Spearman correlations of the numeric columns and the target.

    Parameters
    ----------
    table : DataFrame of shape (n_rows, n_columns)
        Features. Each pair of columns is measured on the sampled rows that have both values.
    y : Series of shape (n_rows,), optional
        The target, which is included if it is a numeric or binary Series.
    most : int
        Maximum number of columns to plot.

    Returns
    -------
    Plot
    """
    numeric = table.select_dtypes(["number", "bool"]).iloc[:, :most]
    if isinstance(y, pd.Series) and (y.dtype.kind in "biuf" or y.nunique() == 2):
        numeric = pd.concat([y.rank().rename(f"{y.name} (target)"), numeric], axis=1)
    column_count = numeric.shape[1]
    size = float(np.clip(3 + column_count / 6, 4.5, 9))
    figure, axes = canvas("Rank correlations", "", "", size + 1, size)
    if not column_count:
        axes.set_axis_off()
        axes.text(0, 0.9, "There are no numeric columns.")
        return figure
    values = np.column_stack([as_numbers(column) for _, column in _sample_rows(numeric).items()])
    ranks = pd.DataFrame(values).rank()
    z_scores = ((ranks - ranks.mean()) / ranks.std(ddof=0)).fillna(0).to_numpy()
    squares = (z_scores**2).T @ ranks.notna().to_numpy(float)
    matrix = z_scores.T @ z_scores / np.maximum(np.sqrt(squares * squares.T), 1e-12)
    image = axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    ticks = range(0, column_count, math.ceil(column_count / 45))
    names = [label(numeric.columns[i], 22) for i in ticks]
    axes.set_xticks(ticks, names, rotation=90, size=8)
    axes.set_yticks(ticks, names, size=8)
    figure.colorbar(image, shrink=0.7, label="Spearman correlation")
    return figure


def _sample_rows(table: pd.DataFrame, max_rows: int = _SAMPLE_ROWS) -> pd.DataFrame:
    return table if len(table) <= max_rows else table.sample(max_rows, random_state=0)
