"""The figure class, colors and label formatting that the plots share."""

import io
import warnings
from typing import Any

from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#2a6fbb", "#e8833a", "#8a929b"


class Plot(Figure):
    """A `Figure` that renders as a cell's result, and is not registered with pyplot."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            self.savefig(image, format="png", dpi=100)
        return image.getvalue()


def canvas(title: str, x: str, y: str, width: float = 8, height: float = 3.2) -> tuple[Plot, Any]:
    """Create a figure with one set of labelled axes.

    Parameters
    ----------
    title, x, y : str
        The title and the axis labels.
    width, height : float
        Figure size in inches.

    Returns
    -------
    figure : Plot
    axes : matplotlib.axes.Axes
    """
    figure = Plot((width, height), layout="constrained")
    axes = figure.add_subplot(xlabel=label(x, 80), ylabel=label(y, 50))
    axes.set_title(label(title, 90), loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def label(name: Any, width: int = 28) -> str:
    """Format a label: truncate it, and escape `$` so that matplotlib does not parse it as math.

    Parameters
    ----------
    name : object
        A column name or a value from the data.
    width : int
        Maximum number of displayed characters.

    Returns
    -------
    str
    """
    text = " ".join(str(name).split())
    return (text if len(text) <= width else text[: width - 1] + "…").replace("$", r"\$")
