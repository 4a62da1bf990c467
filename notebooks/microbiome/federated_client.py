"""The client of federated averaging, which both the in-process and the Flower backend call."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

Parameters = list[np.ndarray]
RoundConfig = dict[str, Any]


@dataclass
class Client:
    """One participant, such as a hospital, and its private rows.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        Features.
    y : ndarray of shape (n_samples,)
        Class indices, starting at 0.
    """

    X: np.ndarray
    y: np.ndarray

    def compute_update(self, parameters: Parameters, config: RoundConfig) -> Parameters:
        """Run one round on the client's rows. Only the result is sent to the server.

        Parameters
        ----------
        parameters : list of ndarray
            The server's weights (n_features, n_classes), bias (n_classes,) and feature means
            (n_features,). The "moments" stage ignores them.
        config : dict
            `stage` is "moments" or "train". The "train" stage also reads `scale`, `steps`,
            `learning_rate` and `penalty`.

        Returns
        -------
        list of ndarray
            For "moments", the column means of `X` and of its square. For "train", `parameters`
            after `steps` steps of gradient descent.
        """
        if config["stage"] == "moments":
            return [self.X.mean(axis=0, dtype=float), np.square(self.X).mean(axis=0, dtype=float)]
        weights, bias, mean = (array.astype(np.float32) for array in parameters)
        X = (self.X - mean) * np.float32(config["scale"])
        for _ in range(config["steps"]):
            residuals = softmax(X @ weights + bias, axis=1)
            residuals[np.arange(len(X)), self.y] -= 1
            gradient = X.T @ residuals / len(X) + config["penalty"] * weights
            weights = weights - config["learning_rate"] * gradient
            bias = bias - config["learning_rate"] * residuals.mean(axis=0)
        return [weights.astype(float), bias.astype(float), parameters[2]]
