"""A Keras ranker with a listwise loss."""

import math
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils import ClassifierTags, Tags

from kit.io.inputs import Inputs, members
from kit.models.base import Rows
from kit.models.network import Network, load_keras
from kit.models.ranking import platt

_LIST_SIZE = 32
_LISTS_PER_EPOCH = 1000


class ListwiseNetwork(Network):
    """A network trained to identify the positive row in a list sampled from one block.

    The loss is the softmax cross-entropy of a list of one positive and 31 negative rows. Blocks
    are sampled equally often, whatever their size, because the block metrics weight them equally.
    `fit` requires two classes, and the blocks as `groups`.

    Parameters
    ----------
    **params
        The keyword parameters of `Network`.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_class=False)
        tags.target_tags.multi_output = False
        return tags

    def _fit(self, rows: Rows) -> None:
        if self.task_ != "binary":
            raise ValueError(f"Only binary classification is supported. The task is {self.task_}.")
        super()._fit(rows)
        # A softmax is invariant to a shift of the scores, so they are not yet log-odds.
        self.calibration_ = platt(self._compute_scores(rows.X), rows.y)

    def _sample_epoch(
        self, rows: Rows, indices: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        labels, pairs = rows.y[indices, 0], []
        for block in members(None if rows.groups is None else rows.groups[indices]):
            is_positive = labels[block] == 1
            if is_positive.any() and not is_positive.all():
                pairs.append((indices[block[is_positive]], indices[block[~is_positive]]))
        if not pairs:
            return indices[:0]
        count = math.ceil(_LISTS_PER_EPOCH / len(pairs))
        lists = [
            [rng.choice(positives, (count, 1)), rng.choice(negatives, (count, _LIST_SIZE - 1))]
            for positives, negatives in pairs
        ]
        return rng.permutation(np.block(lists)).ravel()

    def _get_batch_size(self, row_count: int) -> int:
        return max((self.batch_size or 1024) // _LIST_SIZE, 1) * _LIST_SIZE

    def _compute_losses(self, y: Any, outputs: Any) -> Any:
        _, tf = load_keras()
        log_probabilities = tf.nn.log_softmax(tf.reshape(outputs, (-1, _LIST_SIZE)))
        return tf.repeat(-log_probabilities[:, 0], _LIST_SIZE)

    def _compute_validation_loss(self, rows: Rows) -> float:
        order = self._sample_epoch(rows, np.arange(len(rows.y)), np.random.default_rng(0))
        if not len(order):
            raise ValueError("No validation block has both classes. Train with patience=None.")
        return float(np.mean(self._compute_losses(None, self._compute_outputs(rows.X)[order])))

    def _predict(self, X: Inputs) -> np.ndarray:
        return expit(np.polyval(self.calibration_, self._compute_scores(X)))[:, None]

    def _compute_scores(self, X: Inputs) -> np.ndarray:
        return self._compute_outputs(self._transform(X))[:, 0].astype(float)
