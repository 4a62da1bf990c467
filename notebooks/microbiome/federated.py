"""Logistic regression by federated averaging. Clients send only weights and column means."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from federated_client import Client, Parameters, RoundConfig
from flower import run_rounds_with_flower
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from kit.folds import Folds


def run_rounds_in_process(
    clients: Sequence[Client],
    parameters: Parameters,
    config: RoundConfig,
    round_count: int,
    momentum: float,
) -> Parameters:
    """Run federated averaging with server momentum in the current process.

    Parameters
    ----------
    clients : sequence of Client
        Their updates are averaged, weighted by their numbers of rows.
    parameters : list of ndarray
        Initial parameters.
    config : dict
        Passed to `Client.compute_update` in every round.
    round_count : int
        Number of rounds.
    momentum : float
        Server momentum. With 0, each round's result is the average of the updates.

    Returns
    -------
    list of ndarray
        The parameters after the last round, in their initial shapes.
    """
    row_counts = [len(client.y) for client in clients]
    velocities = [np.zeros_like(array) for array in parameters]
    for _ in range(round_count):
        updates = [client.compute_update(parameters, config) for client in clients]
        for i, arrays in enumerate(zip(*updates, strict=True)):
            average = np.average(arrays, axis=0, weights=row_counts)
            velocities[i] = momentum * velocities[i] + average - parameters[i]
        parameters = [array + step for array, step in zip(parameters, velocities, strict=True)]
    return parameters


class FedAvg(ClassifierMixin, BaseEstimator):
    """Logistic regression trained by clients that each hold different subjects.

    Use features that depend only on their own sample, such as `clr` of its counts. A reduction
    fitted on all rows would disclose information about them to every client.

    Parameters
    ----------
    clients : int
        Number of clients, capped at the number of subjects. 1 gives the centralised baseline.
    rounds : int
        Number of averaging rounds.
    steps : int
        Number of gradient steps that each client takes in a round.
    rate : float
        Learning rate of the clients.
    momentum : float
        Server momentum.
    penalty : float
        Strength of the L2 penalty on the weights.
    flower : bool
        Run each client as a process under Flower, on loopback. Requires the `federated` extra.

    Attributes
    ----------
    client_indices_ : list of ndarray
        The training rows of each client.
    coef_ : ndarray of shape (n_features, n_classes)
        Weights of the centred and scaled features.
    intercept_ : ndarray of shape (n_classes,)
        Bias of each class.
    """

    def __init__(
        self,
        clients: int = 4,
        rounds: int = 150,
        steps: int = 3,
        rate: float = 0.5,
        momentum: float = 0.95,
        penalty: float = 2e-4,
        flower: bool = False,
    ) -> None:
        self.clients = clients
        self.rounds = rounds
        self.steps = steps
        self.rate = rate
        self.momentum = momentum
        self.penalty = penalty
        self.flower = flower

    def fit(self, X: np.ndarray, y: Any, groups: Any = None) -> Self:
        """Compute the feature means and the scale in one round, and then train.

        Parameters
        ----------
        X : ndarray of shape (n_samples, n_features)
            Features.
        y : array-like of shape (n_samples,)
            Class labels.
        groups : array-like of shape (n_samples,), optional
            Subject of each row. All rows of a subject go to one client.

        Returns
        -------
        self
        """
        self.classes_, y = np.unique(y, return_inverse=True)
        X = np.asarray(X, np.float32)
        run_rounds = run_rounds_with_flower if self.flower else run_rounds_in_process
        self.client_indices_ = [np.arange(len(y))]
        if self.clients > 1 and (groups is None or len(set(groups)) > 1):
            splits = Folds(self.clients).split(X, None, groups)
            self.client_indices_ = [indices for _, indices in splits]
        clients = [Client(X[indices], y[indices]) for indices in self.client_indices_]

        feature_count, class_count = X.shape[1], len(self.classes_)
        moments = [np.zeros(feature_count), np.zeros(feature_count)]
        self.mean_, mean_squares = run_rounds(
            clients, moments, {"stage": "moments"}, round_count=1, momentum=0
        )
        self.scale_ = float(max(np.sum(mean_squares - self.mean_**2), 1e-12) ** -0.5)

        parameters = [np.zeros((feature_count, class_count)), np.zeros(class_count), self.mean_]
        config = {
            "stage": "train",
            "scale": self.scale_,
            "steps": self.steps,
            "learning_rate": self.rate,
            "penalty": self.penalty,
        }
        self.coef_, self.intercept_, _ = run_rounds(
            clients, parameters, config, self.rounds, self.momentum
        )
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Return class probabilities of shape (n_samples, n_classes)."""
        return softmax((X - self.mean_) * self.scale_ @ self.coef_ + self.intercept_, axis=1)

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return the most probable class of each row."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
