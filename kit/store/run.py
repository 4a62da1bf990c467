"""A stored run, and the paired comparison of two runs."""

from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from kit.io.files import read_json
from kit.store.arrays import read_array


@dataclass(eq=False, repr=False)
class Run:
    """One model or blend, cross-validated on the competition's folds.

    Attributes
    ----------
    name : str
    version : int
    directory : Path
    key : str
        The digest of the run's inputs, which decides whether it can be reused.
    kind : {"model", "blend"}
    basis : dict of str to str
        The fingerprints of the rows, the target, the folds and any weights of the metric.
    metric : str
    maximize : bool
    cv : float
        The metric over all out-of-fold predictions; NaN for a blend with an external file.
    fold_scores, fold_seconds : list of float
    oof, test : ndarray of shape (n_rows,) or (n_rows, n_columns), or None
        Predictions in the files' row order. Scores for the terms of an ontology are sparse.
    columns : list
        The names of the prediction columns.
    rule : list of float or None
        The post-processing parameters: a threshold, class weights or cut points.
    seconds : float
        The duration of fitting and predicting.
    created : str
        The time of storing, in ISO 8601 format.
    description : str
    notes : list of str
    sources : dict of str to float
        For a blend, the weight of each member, by `name@N`.
    details : dict
        Further metadata, such as feature importances and library versions. "calibration" has the
        parameters of the correction that `test` includes.
    files : dict of str to str
        The digest of each file that the user's code read.
    reused : bool
        Whether the run was loaded from the store instead of being trained.
    """

    name: str
    version: int
    directory: Path
    key: str
    kind: str
    basis: dict[str, str]
    metric: str
    maximize: bool
    cv: float
    fold_scores: list[float]
    rule: list[float] | None
    columns: list[Any]
    seconds: float
    created: str
    description: str
    fold_seconds: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    sources: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    reused: bool = False

    @property
    def label(self) -> str:
        """The name and version, as `name@N`."""
        return f"{self.name}@{self.version}"

    @cached_property
    def oof(self) -> np.ndarray | None:
        """The out-of-fold predictions; NaN for the rows that are in no validation fold."""
        return self._read_predictions("oof")

    @cached_property
    def test(self) -> np.ndarray | None:
        """The test predictions."""
        return self._read_predictions("test")

    @property
    def importance(self) -> pd.Series:
        """The features' mean importance over the folds, largest first; empty if unavailable."""
        importance = pd.Series(self.details.get("importance", {}), dtype=float)
        return importance.sort_values(ascending=False)

    def read_record(self) -> dict[str, Any]:
        """Return the fields as they are stored in `run.json`."""
        return read_json(self.directory / "run.json")

    def _read_predictions(self, name: str) -> Any:
        path = next(self.directory.glob(f"{name}.np[yz]"), None)
        try:
            return path and read_array(path)
        except (ValueError, EOFError, BadZipFile):
            raise ValueError(f"{path} is corrupt. Delete {self.directory} and rerun.") from None

    def __repr__(self) -> str:
        state = "stored" if self.reused else "new"
        return f"{self.label}: {self.metric} {self.cv:.5f}, {self.seconds:.1f} s ({state})"

    def _repr_html_(self) -> str:
        table = pd.DataFrame({self.metric: pd.Series(self.fold_scores, dtype=float)})
        if len(self.fold_seconds) == len(table):
            table["seconds"] = np.round(self.fold_seconds, 1)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        folds = table.rename_axis("fold").T.to_html(float_format="{:.5g}".format)
        return f"<p><b>{escape(repr(self))}</b></p>{folds if len(table) else ''}{notes}"


@dataclass(frozen=True, repr=False)
class Comparison:
    """The paired comparison of the CV scores of two runs.

    Parameters
    ----------
    a, b : str
        The labels of the runs.
    difference : float
        The score of `a` minus the score of `b`.
    standard_error : float
        The paired standard error of `difference`.
    maximize : bool
        Whether a higher score is better.
    """

    a: str
    b: str
    difference: float
    standard_error: float
    maximize: bool

    def __repr__(self) -> str:
        better = self.a if (self.difference > 0) == self.maximize else self.b
        is_significant = abs(self.difference) > 2 * self.standard_error
        verdict = f"{better} is better" if is_significant else "not significant"
        estimate = f"{self.difference:+.5f} ± {self.standard_error:.5f}"
        return f"{self.a} - {self.b} = {estimate}: {verdict}"
