"""The tasks whose targets are columns of a table."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, log_softmax, softmax

from kit.metrics.registry import parse_quantile
from kit.problem.extra_rows import Extra
from kit.problem.permutation import BlockPermuter, LabelPermuter
from kit.problem.task import LinkLoss, Task


class BinaryTask(Task):
    """Two classes. A prediction is the probability of the second."""

    estimator_task = "binary"
    predicts_classes = True


class MultilabelTask(Task):
    """Several columns of 0 or 1. A prediction is a probability for each."""

    estimator_task = "multilabel"


class MulticlassTask(Task):
    """Several classes. A prediction is a probability for each."""

    estimator_task = "multiclass"
    per_class = predicts_classes = True

    @classmethod
    def _convert_point_predictions(cls, estimator: Any, values: Any, class_count: int) -> Any:
        if np.any(values % 1):
            name = type(estimator).__name__
            raise ValueError(f"{name} predicts numbers, but the target is classes.")
        return np.equal.outer(values, np.arange(class_count)).astype(float)

    def encode_truth(self, y: np.ndarray) -> np.ndarray:
        """Return the one-hot encoding of `y`."""
        return np.equal.outer(y, np.arange(len(self.classes))).astype(float)

    @staticmethod
    def from_link(values: np.ndarray) -> np.ndarray:
        """Apply the softmax. A classifier that saw two classes gives one margin for each row."""
        return softmax(values, axis=1) if values.ndim == 2 else expit(values)

    def make_link_loss(self, links: np.ndarray, truth: np.ndarray) -> LinkLoss:
        """Return the cross-entropy."""

        def compute_cross_entropy(total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            log_probabilities = log_softmax(total, axis=1)
            return -truth * log_probabilities, np.exp(log_probabilities) - truth

        return compute_cross_entropy


class RegressionTask(Task):
    """Numeric targets, or ordered classes whose index is predicted as a number."""

    estimator_task = "regression"

    @property
    def accepts_any_score(self) -> bool:
        """Whether the metric depends only on the order of the predictions."""
        return self.metric.takes == "scores"

    def get_output_type(self, estimator: Any) -> type[Task]:
        """Fit a classifier of ordered classes as multiclass, and everything else as regression."""
        from sklearn.base import is_classifier

        has_tags = hasattr(estimator, "__sklearn_tags__")
        is_multiclass = self.metric.ordinal and has_tags and is_classifier(estimator)
        return MulticlassTask if is_multiclass else RegressionTask

    @classmethod
    def predict_outputs(cls, estimator: Any, call: Callable[..., Any], class_count: int) -> Any:
        """Call `predict`."""
        return np.asarray(call(estimator.predict), float)

    def to_link(self, prediction: np.ndarray) -> np.ndarray:
        """Convert `prediction` to the models' scale."""
        return self.transform_target(prediction)

    @staticmethod
    def from_link(values: np.ndarray) -> np.ndarray:
        """Return `values` unchanged."""
        return values

    def get_link_scaling(self, truth: np.ndarray) -> tuple[Any, float]:
        """Return the mean and the standard deviation of `truth`."""
        return truth.mean(axis=0), truth.std() or 1.0

    def make_link_loss(self, links: np.ndarray, truth: np.ndarray) -> LinkLoss:
        """Return the metric's training loss, in units of the error of the mean of `links`.

        In those units, a penalty is as strong as it is for a classification loss.
        """
        error_scale = np.sqrt(np.mean((links.mean(axis=0) - truth) ** 2)) or 1.0
        quantile = parse_quantile(self.metric.loss)

        def compute_error(total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            errors = (total - truth) / error_scale
            if quantile is None:
                return errors**2 / 2, errors / error_scale
            magnitudes, tilt = np.hypot(errors, 0.01), 1 - 2 * quantile
            return magnitudes + tilt * errors, (errors / magnitudes + tilt) / error_scale

        return compute_error


class RankingTask(BinaryTask):
    """Two classes, whose rows are ranked within blocks."""

    estimator_task = "ranking"
    requires_groups = True
    min_probability = 1e-15  # The order of improbable rows is scored too.

    @property
    def accepts_any_score(self) -> bool:
        """Whether the metric depends only on the order of the predictions."""
        return self.metric.takes == "scores"

    @property
    def blend_methods(self) -> list[str]:
        """The default methods, and the mean of the log odds."""
        return [*super().blend_methods, "odds"]

    def clip_probabilities(self, values: np.ndarray) -> np.ndarray:
        """Return `values` unchanged, because clipping would change their order."""
        return values

    def validate_extra_rows(self, extra: Extra) -> None:
        """Require the rows' groups."""
        if extra.groups is None:
            raise ValueError("Rows are ranked within groups, so Extra needs its rows' `groups`.")

    @classmethod
    def _convert_point_predictions(cls, estimator: Any, values: Any, class_count: int) -> Any:
        return values

    def create_permuter(self, y: Any, groups: Any, rng: np.random.Generator) -> LabelPermuter:
        """Return a permuter that moves labels only within their block."""
        return BlockPermuter(y, groups, True, rng)
