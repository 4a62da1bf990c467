"""Apply fitted blend weights to predictions."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from kit.metrics.averages import compute_fractional_ranks
from kit.problem.task import Task

_TIE_BREAK = 1e-6


@dataclass
class Combiner:
    """A blending method with its fitted parameters. The fields are stored as `details["mix"]`.

    Parameters
    ----------
    method : {"single", "mean", "hill", "rank", "stack", "odds"}
    weights : list of float, of length n_runs
    bias : list of float, of length n_columns, optional
        Added on the link scale.
    whole : bool
        Round to integers, which lowers the absolute error for an integer target.
    parts : dict
        The fields of a combiner for each segment of the rows, or of the task's columns.
    """

    method: str
    weights: list[float]
    bias: list[float] | None = None
    whole: bool = False
    parts: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def select_run(cls, run_index: int, run_count: int) -> Self:
        """Return the combiner that gives the predictions of the run at `run_index` unchanged."""
        return cls("single", np.eye(run_count)[run_index].tolist())

    def apply(self, task: Task, predictions: list[Any], row_segments: Any = None) -> Any:
        """Combine `predictions`, one from each run. `row_segments` names each row's segment."""
        segments = {name: Combiner(**fields) for name, fields in self.parts.items()}
        if segments and task.get_blend_segments():
            return sum(
                combiner.apply(task, [task.select_segment(p, name) for p in predictions])
                for name, combiner in segments.items()
            )
        if segments and row_segments is not None:
            result = self.apply(task, predictions)  # This remains for a segment that is new.
            for name, combiner in segments.items():
                if (rows := row_segments == name).any():
                    result[rows] = combiner.apply(task, [p[rows] for p in predictions])
            return result
        pairs = zip(self.weights, predictions, strict=True)
        total: Any = sum(w * scale_prediction(self.method, task, p) for w, p in pairs if w)
        if self.bias is not None:
            total = task.from_link(np.zeros_like(predictions[0]) + total + np.array(self.bias))
        if self.method == "rank":
            total = map_to_quantiles(total, np.average(predictions, 0, self.weights))
        elif self.method != "single":
            total = task.inverse_transform_target(total)
        return np.round(total) if self.whole else total


def scale_prediction(method: str, task: Task, prediction: Any) -> Any:
    """Convert a prediction to the scale on which a blending method is linear.

    Parameters
    ----------
    method : str
    task : Task
    prediction : ndarray of shape (n_rows,) or (n_rows, n_columns)

    Returns
    -------
    ndarray of the same shape
    """
    match method:
        case "single":
            return prediction
        case "rank":
            return np.apply_along_axis(compute_fractional_ranks, 0, prediction)
        case "stack" | "odds":
            return task.to_link(prediction)
    return task.transform_target(prediction)


def map_to_quantiles(ranks: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Give each column the distribution of `reference`, in the order of `ranks`.

    A mean rank is uniform whatever the base rate, so it is not a probability until it is mapped.

    Parameters
    ----------
    ranks, reference : ndarray of shape (n_rows,) or (n_rows, n_columns)

    Returns
    -------
    ndarray of the shape of `ranks`
    """
    mapped = np.empty(ranks.shape)
    columns = (array.reshape(len(array), -1).T for array in (mapped, ranks, reference))
    for output, column, values in zip(*columns, strict=True):
        levels = compute_fractional_ranks(column)
        quantiles = np.interp(levels * len(values) - 0.5, np.arange(len(values)), np.sort(values))
        output[:] = (1 - _TIE_BREAK) * quantiles + _TIE_BREAK * levels
    return mapped
