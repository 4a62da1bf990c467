"""Pipeline steps that follow a dimensionality reduction: scaling, encoding and calibration."""

from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.base import BaseEstimator, TransformerMixin

from kit.io.inputs import Inputs
from kit.models.base import Rows
from kit.models.network import Network, load_keras
from kit.models.wrappers import Wrapper

# At this number of reads, a prediction and the class prior have about equal weight.
_LOW_READ_COUNT = 10


class GlobalScaler(TransformerMixin, BaseEstimator):
    """Centre each column, and scale all columns by one factor.

    Relative abundances are about a thousand times smaller than their logarithms, and a common
    scale lets one penalty apply to both. Scaling each column separately would amplify the last
    components of a reduction, which are noise.

    Parameters
    ----------
    total_std : float
        Square root of the sum of the column variances after scaling.
    """

    def __init__(self, total_std: float = 10.0) -> None:
        self.total_std = total_std

    def fit(self, X: np.ndarray, y: object = None) -> Self:
        """Compute the column means and the scale factor; `y` is ignored."""
        self.mean_ = X.mean(axis=0)
        self.scale_ = self.total_std / (np.sqrt(X.var(axis=0).sum()) or 1)
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Return the centred and scaled `X`, of the same shape."""
        return (X - self.mean_) * self.scale_


class Autoencoder(TransformerMixin, BaseEstimator):
    """Encode each row as the bottleneck layer of a network trained to reconstruct it.

    Parameters
    ----------
    n_components : int
        Width of the bottleneck layer.
    hidden_size : int
        Width of the hidden layers of the encoder and the decoder.
    random_state : int
        Seed of the network.
    """

    libraries = Network.libraries

    def __init__(
        self, n_components: int = 32, hidden_size: int = 256, random_state: int = 0
    ) -> None:
        self.n_components = n_components
        self.hidden_size = hidden_size
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: object = None, groups: Any = None) -> Self:
        """Train the network and store the encoder's weights.

        Parameters
        ----------
        X : ndarray of shape (n_samples, n_features)
            Rows to reconstruct.
        y : object
            Ignored.
        groups : array-like of shape (n_samples,), optional
            Groups that the early-stopping split does not divide.

        Returns
        -------
        self
        """
        network = Network(
            build=self._build_layers,
            task="regression",
            standardize=False,
            random_state=self.random_state,
        )
        model = network.fit(X, X, groups=groups).model_
        self.weights_ = [model.get_layer(name).get_weights() for name in ("encoder", "bottleneck")]
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Return the encoded rows, of shape (n_samples, n_components)."""
        (encoder_kernel, encoder_bias), (bottleneck_kernel, bottleneck_bias) = self.weights_
        hidden = np.maximum(X @ encoder_kernel + encoder_bias, 0)
        return hidden @ bottleneck_kernel + bottleneck_bias

    def _build_layers(self, inputs: dict[str, Any], n_outputs: int) -> Any:
        Dense = load_keras()[0].layers.Dense
        # Each layer draws its seed when it is constructed, so this order determines the result.
        bottleneck = Dense(self.n_components, name="bottleneck")
        encoder = Dense(self.hidden_size, "relu", name="encoder")
        encoded = bottleneck(encoder(inputs["X"]))
        return Dense(n_outputs)(Dense(self.hidden_size, "relu")(encoded))


class CalibratedClassifier(Wrapper):
    """Calibrate a classifier's probabilities on subjects that it was not trained on.

    `X` maps "features" to the estimator's input and "reads" to each sample's number of reads, of
    shape (n_samples, 1). Inner out-of-fold predictions determine a temperature and the weight of
    the class prior. The prior has more weight in a sample with few reads, and a sample with
    almost none is excluded from training.

    Parameters
    ----------
    estimator : classifier
        Must implement `predict_proba`.
    task : {"binary", "multiclass"}, optional
        Set by the cross-validation loop, or inferred from `y`.
    cv : int or splitter, optional
        The inner folds.
    random_state : int, optional
        Seed of the inner folds.

    Attributes
    ----------
    inverse_temperature_ : float
        Factor of the estimator's log probabilities.
    prior_weight_ : float
        Weight of the class prior in a sample with many reads.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        task: str | None = None,
        cv: Any = None,
        random_state: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.task = task
        self.cv = cv
        self.random_state = random_state

    def _fit(self, rows: Rows) -> None:
        y, read_counts = rows.y, np.ravel(rows.X["reads"])
        self.prior_ = (np.bincount(y) + 1) / (len(y) + len(self.classes_))
        has_enough_reads = read_counts >= min(_LOW_READ_COUNT, np.median(read_counts))
        data = Rows(rows.X["features"], y, rows.weight, rows.groups)

        oof = np.full((len(y), len(self.classes_)), np.nan)
        for train_indices, validation_indices in self._inner(data):
            train_indices = train_indices[has_enough_reads[train_indices]]
            if len(np.unique(y[train_indices])) > 1:
                model = self._fitted(data[train_indices])
                oof[validation_indices] = self._probabilities(model, data[validation_indices].X)
        # Skip the rows whose class was absent from the inner training fold: their probability is 0.
        mask = has_enough_reads & (oof[np.arange(len(y)), y] > 0)
        self.inverse_temperature_, self.prior_weight_ = _fit_calibration(
            oof[mask], y[mask], self.prior_
        )

        if len(np.unique(y[has_enough_reads])) > 1:
            data = data[np.flatnonzero(has_enough_reads)]
        self.estimator_ = self._fitted(data)

    def _predict(self, X: Inputs) -> np.ndarray:
        probabilities = self._probabilities(self.estimator_, X["features"])
        probabilities = _scale_temperature(probabilities, self.inverse_temperature_)
        squared_reads = np.ravel(X["reads"])[:, None].astype(float) ** 2
        weights = (1 - self.prior_weight_) * squared_reads / (squared_reads + _LOW_READ_COUNT**2)
        probabilities = weights * probabilities + (1 - weights) * self.prior_
        return probabilities[:, 1:] if self.task_ == "binary" else probabilities


def _scale_temperature(probabilities: np.ndarray, inverse_temperature: float) -> np.ndarray:
    return softmax(inverse_temperature * np.log(probabilities + 1e-300), axis=1)


def _fit_calibration(oof: np.ndarray, y: np.ndarray, prior: np.ndarray) -> tuple[float, float]:
    """Return the inverse temperature and the prior weight that minimise a penalised log loss."""

    def compute_loss(log_parameters: np.ndarray) -> float:
        inverse_temperature, prior_weight = np.exp(log_parameters)
        scaled = _scale_temperature(oof, inverse_temperature)[np.arange(len(y)), y]
        log_loss = -np.log((1 - prior_weight) * scaled + prior_weight * prior[y]).sum()
        # The penalties hold the prior weight above 0 and the temperature near 1.
        return log_loss - 0.5 * np.log(prior_weight) + 0.5 * log_parameters[0] ** 2

    solution = minimize(compute_loss, [0, -3], bounds=[(-4, 2), (-12, -0.1)]).x
    return float(np.exp(solution[0])), float(np.exp(solution[1]))
