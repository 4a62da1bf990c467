"""The base class of the task types, which is everything that depends on the type of target.

Inside kit a target is an array of class indices or floats, with a column for each target if there
are several. A prediction has the same shape, except in a multiclass task, where it has a column for
each class. A binary prediction is the probability of the second class.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from kit.metrics import Metric
from kit.metrics.averages import Weights, balance_weights, compute_fractional_ranks
from kit.metrics.calibration import CalibrationParameters, apply_calibration, fit_calibration
from kit.metrics.postprocessing import (
    PostprocessingParameters,
    apply_postprocessing,
    fit_postprocessing,
)
from kit.problem.extra_rows import Extra
from kit.problem.permutation import LabelPermuter, create_label_permuter

# Maps a linear predictor to the loss of each of its elements, and the gradient of their sum.
type LinkLoss = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_MAX_SUMMARY_CLASSES = 20
_MAX_WEIGHT_QUANTILE = 0.99  # Without a cap, a few targets near 0 would have all the weight.


@dataclass(frozen=True)
class Task:
    """What is predicted and how it is scored. The defaults treat each column as a probability.

    Other packages call these methods and never test the type, so a new type of competition is a
    new subclass.

    Parameters
    ----------
    task_type : str
        The task type, as `task` in competition.toml names it.
    targets : tuple of str
        The target columns.
    classes : tuple
        The class labels in order; empty if the target has none.
    metric : Metric
    ontology : Ontology, optional
        The terms, if the target is a list of terms.

    Attributes
    ----------
    estimator_task : str
        The `task` parameter that kit's models receive.
    per_class : bool
        Whether a prediction has a column for each class.
    predicts_classes : bool
        Whether estimators are fitted on class indices.
    requires_groups : bool
        Whether a prediction is meaningful only within the row's group.
    submission_format : str
        The key of the task's format in `kit.submission.writer.FORMATS`.
    min_probability : float
        Probabilities are clipped to this distance from 0 and 1 before a logarithm.
    """

    task_type: str
    targets: tuple[str, ...]
    classes: tuple[Any, ...]
    metric: Metric
    ontology: Any = None

    estimator_task: ClassVar[str]
    per_class: ClassVar[bool] = False
    predicts_classes: ClassVar[bool] = False
    requires_groups: ClassVar[bool] = False
    submission_format: ClassVar[str] = "table"
    min_probability: ClassVar[float] = 1e-6

    # Targets and scores

    @property
    def columns(self) -> list[Any]:
        """The target or class that each column of a prediction belongs to."""
        return list(self.classes if self.per_class else self.targets)

    @property
    def prediction_shape(self) -> tuple[int, ...]:
        """The shape of the prediction for one row."""
        return (len(self.columns),) if len(self.columns) > 1 else ()

    @property
    def accepts_any_score(self) -> bool:
        """Whether predictions are scores on any scale, and not probabilities."""
        return False

    def transform_target(self, values: np.ndarray) -> np.ndarray:
        """Convert targets or predictions to the scale that models and blends work on."""
        if self.metric.signed_log_target:
            return np.copysign(np.log1p(np.abs(values)), values)
        return np.log1p(values) if self.metric.log_target else values

    def inverse_transform_target(self, values: np.ndarray) -> np.ndarray:
        """Invert `transform_target`."""
        if self.metric.signed_log_target:
            return np.copysign(np.expm1(np.abs(values)), values)
        return np.expm1(np.maximum(values, 0)) if self.metric.log_target else values

    def make_training_target(self, y: np.ndarray) -> np.ndarray:
        """Return what a model learns from the targets `y` of its training rows."""
        if self.metric.rank_target:
            return np.apply_along_axis(compute_fractional_ranks, 0, y)
        return self.transform_target(y)

    def apply_relative_weights(self, y: np.ndarray, weights: Weights) -> Weights:
        """Multiply `weights` so that an error on the models' scale counts as a relative error."""
        if not self.metric.relative_power or not y.any():
            return weights
        # An error e in log(1 + |y|) is, to first order, a relative error e * (1 + |y|) / |y|.
        magnitudes = np.abs(y).reshape(len(y), -1)
        factors = (1 + magnitudes) / np.where(magnitudes > 0, magnitudes, np.inf)
        factors = factors.clip(0, np.quantile(factors[factors > 0], _MAX_WEIGHT_QUANTILE))
        factors = np.mean(factors**self.metric.relative_power, axis=1)
        return factors / factors.mean() * (1 if weights is None else weights)

    def calibrate(
        self, prediction: np.ndarray, parameters: CalibrationParameters | None
    ) -> np.ndarray:
        """Apply the result of `fit_calibration` to `prediction`."""
        return apply_calibration(self.metric, prediction, parameters, self.per_class)

    def fit_calibration(
        self, y: np.ndarray, prediction: np.ndarray | None, metric_inputs: dict[str, np.ndarray]
    ) -> CalibrationParameters | None:
        """Fit the prior correction, the scale or the offset, if the metric has one."""

        def compute_objective(calibrated: np.ndarray) -> float:
            return self.get_signed_score(self.metric(y, calibrated, **metric_inputs))

        weights = metric_inputs.get("sample_weight")
        class_count = len(self.classes) if self.per_class else 0
        return fit_calibration(self.metric, y, prediction, weights, compute_objective, class_count)

    def postprocess(
        self, prediction: np.ndarray, parameters: PostprocessingParameters | None = None
    ) -> np.ndarray:
        """Convert `prediction` to the metric's input, with fitted thresholds if there are any."""
        return apply_postprocessing(
            self.metric, prediction, parameters, len(self.classes), self.per_class
        )

    def fit_postprocessing(
        self, y: np.ndarray, prediction: np.ndarray, metric_inputs: dict[str, np.ndarray]
    ) -> PostprocessingParameters | None:
        """Fit thresholds, class weights or cut points, if the metric has any."""

        def compute_objective(parameters: PostprocessingParameters) -> float:
            score = self.metric(y, self.postprocess(prediction, parameters), **metric_inputs)
            return self.get_signed_score(score)

        return fit_postprocessing(self.metric, y, prediction, compute_objective, len(self.classes))

    def get_signed_score(self, score: float) -> float:
        """Return `score` with the sign that makes greater better, or -inf for NaN."""
        return -np.inf if np.isnan(score) else score if self.metric.maximize else -score

    def clip_probabilities(self, values: np.ndarray) -> np.ndarray:
        """Remove the rounding error that takes a weighted mean outside [0, 1]."""
        return values.clip(0, 1)

    # Cross-validation

    def validate_estimator(self, estimator: Any) -> None:
        """Raise ValueError if the final step of a pipeline cannot learn this task."""

    def validate_extra_rows(self, extra: Extra) -> None:
        """Raise ValueError if these extra training rows cannot be used in this task."""

    def get_output_type(self, estimator: Any) -> "type[Task]":
        """Return the task type that `estimator` is fitted for, which converts its outputs."""
        return type(self)

    @classmethod
    def predict_outputs(cls, estimator: Any, call: Callable[..., Any], class_count: int) -> Any:
        """Predict with the most informative method that a fitted estimator has.

        Parameters
        ----------
        estimator : fitted estimator
        call : callable
            Applies one of its methods to the rows.
        class_count : int
            The number of classes that it was fitted on.
        """
        if hasattr(estimator, "predict_proba"):
            outputs = call(estimator.predict_proba)
            if isinstance(outputs, list):  # scikit-learn's format for several labels
                pairs = zip(outputs, estimator.classes_, strict=True)
                return np.column_stack([p @ (np.asarray(labels) == 1) for p, labels in pairs])
            return outputs if sparse.issparse(outputs) else np.asarray(outputs)
        if hasattr(estimator, "decision_function"):
            return cls.from_link(np.asarray(call(estimator.decision_function), float))
        values = np.asarray(call(estimator.predict), float)
        return cls._convert_point_predictions(estimator, values, class_count)

    @classmethod
    def _convert_point_predictions(cls, estimator: Any, values: Any, class_count: int) -> Any:
        return np.clip(values, 0, 1)

    def allocate_predictions(self, row_count: int, dtype: Any) -> Any:
        """Return zero predictions for `row_count` rows."""
        return np.zeros((row_count, *self.prediction_shape), dtype)

    def add_predictions(self, total: Any, rows: np.ndarray, values: Any) -> Any:
        """Add `values` to the `rows` of `total`, possibly in place, and return the sum."""
        total[rows] += values
        return total

    def average_predictions(self, total: Any, counts: np.ndarray) -> Any:
        """Divide each row of `total` by its count, in place. Rows with no count become NaN."""
        np.divide(total.T, np.where(counts > 0, counts, np.nan), out=total.T, casting="same_kind")
        return total

    # Blending

    @property
    def blend_methods(self) -> list[str]:
        """The methods that can blend these predictions. The first is the default."""
        if self.metric.takes == "scores":
            return ["hill", "mean", "rank", "stack"]
        return ["hill", "mean", "stack"]

    def get_blend_segments(self) -> list[str]:
        """Return the names of the sets of columns that get separate blend weights."""
        return []

    def select_segment(self, values: Any, segment: str) -> Any:
        """Return `values` with zeros outside the columns of one of `get_blend_segments()`."""
        raise NotImplementedError

    def encode_truth(self, y: np.ndarray) -> np.ndarray:
        """Return the perfect prediction on the models' scale, of shape (n_rows, n_columns)."""
        return self.make_training_target(y).reshape(len(y), -1)

    def make_link_weights(self, y: np.ndarray, weights: Weights) -> np.ndarray:
        """Return a stack's weights, of shape (n_rows, 1) or (n_rows, n_targets) and mean 1."""
        weights = self.apply_relative_weights(y, weights)
        if self.metric.calibration == "prior":
            weights = np.apply_along_axis(balance_weights, 0, y, weights)
        if weights is None or not weights.any():
            return np.ones((len(y), 1))
        return weights.reshape(len(y), -1) / weights.mean()

    def to_link(self, prediction: np.ndarray) -> np.ndarray:
        """Convert `prediction` to the scale on which a stack is linear."""
        clipped = np.clip(prediction, self.min_probability, 1 - self.min_probability)
        return np.log(clipped) if self.per_class else np.log(clipped / (1 - clipped))

    @staticmethod
    def from_link(values: np.ndarray) -> np.ndarray:
        """Convert a linear predictor to the models' scale."""
        return expit(values)

    def get_link_scaling(self, truth: np.ndarray) -> tuple[Any, float]:
        """Return the center and the scale that standardize links and `truth` for a stack."""
        return 0.0, 1.0

    def make_link_loss(self, links: np.ndarray, truth: np.ndarray) -> LinkLoss:
        """Return the loss of a stack of `links`, of shape (n_runs, n_rows, n_columns)."""

        def compute_log_loss(total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            softplus = np.maximum(total, 0) + np.log(1 + np.exp(-abs(total)))
            return softplus - truth * total, np.exp(total - softplus) - truth

        return compute_log_loss

    # Audit

    def create_permuter(self, y: Any, groups: Any, rng: np.random.Generator) -> LabelPermuter:
        """Return the permuter that makes `y` unpredictable and preserves its structure."""
        return create_label_permuter(y, groups, bool(self.classes), rng)

    def summarize_target(self, y: Any) -> np.ndarray | None:
        """Return a few numeric columns that describe `y`, or None if that is not possible."""
        if self.classes:
            frequent_classes = np.argsort(-np.bincount(y))[:_MAX_SUMMARY_CLASSES]
            return np.equal.outer(y, frequent_classes).astype(float)
        return pd.DataFrame(y).rank().to_numpy()  # so that a long tail does not dominate
