"""Two-stage ranking: a linear SVM supplies block-level features to a second estimator."""

from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler

from kit.io.inputs import members
from kit.models.ranking import Ranker, RankingSVM

_TOP_ROW_COUNT = 60


class SecondLook(Ranker):
    """Two-stage reranker, which adds features from a linear ranking SVM to an estimator's input.

    The features are the SVM's score, its log rank, the best score among the block's other rows,
    the margin over that score, and the block's 5th and 20th scores. They are computed in-sample,
    because the linear SVM barely overfits.

    Parameters
    ----------
    estimator : classifier
        Its `fit` must accept `sample_weight` and `groups`.
    tail : float, default=0.1
        The negative fraction: `estimator` trains on the positives, the top 60 rows of each block,
        and this random fraction of the other rows.
    weigh : bool, default=True
        Reweight the sampled rows by 1 / `tail`, so that the probabilities stay calibrated. A
        ranking loss does not need this.
    random_state : int, optional
    """

    def __init__(
        self, estimator: Any, tail: float = 0.1, weigh: bool = True, random_state: int | None = None
    ) -> None:
        self.estimator = estimator
        self.tail = tail
        self.weigh = weigh
        self.random_state = random_state

    def _fit(self, X: np.ndarray, y: np.ndarray, groups: Any) -> np.ndarray:
        self.scaler_ = StandardScaler().fit(X[:: max(1, len(X) // 20_000)])
        self.first_stage_ = RankingSVM(0.001, 20).fit(self.scaler_.transform(X), y, groups)
        features = self._compute_rank_features(X, groups)
        is_required = (y == 1) | (features[:, 1] < np.log(_TOP_ROW_COUNT + 0.5))
        rng = np.random.default_rng(self.random_state or 0)
        mask = is_required | (rng.random(len(y)) < self.tail)
        weight = 1 / np.where(is_required, 1, self.tail)[mask] if self.weigh else None
        self.estimator_ = clone(self.estimator).fit(
            np.hstack([X[mask], features[mask]]), y[mask], sample_weight=weight, groups=groups[mask]
        )
        return np.array([1.0, 0.0])  # The scores are already log-odds.

    def _scores(self, X: np.ndarray, groups: Any) -> np.ndarray:
        X = np.hstack([X, self._compute_rank_features(X, groups)])
        return logit(np.clip(self.estimator_.predict_proba(X)[:, 1], 1e-15, 1 - 1e-15, dtype=float))

    def _compute_rank_features(self, X: np.ndarray, groups: Any) -> np.ndarray:
        all_scores = self.first_stage_.decision_function(self.scaler_.transform(X), groups)
        features = np.empty((len(X), 6), np.float32)
        for indices in members(groups):
            scores = all_scores[indices]
            descending = -np.sort(-scores)
            first, second, fifth, twentieth = descending.take([0, 1, 4, 19], mode="clip")
            log_ranks = np.log(np.searchsorted(-descending, -scores) + 1)
            best_other = np.where(scores == first, second, first)
            margins = scores - best_other
            features[indices, :4] = np.column_stack([scores, log_ranks, margins, best_other])
            features[indices, 4:] = fifth, twentieth
        return features
