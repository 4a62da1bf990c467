"""The write-up's network, its losses, and a smaller network that also reads the known terms."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from kit.io.ontology import Ontology
from kit.models.network import Network, load_keras

_BRANCH_WIDTHS = {"taxa": (128, 64), "text": (200, 200)}
_EMBEDDING_BRANCH_WIDTHS = (600, 300)
_MAX_KNOWN_TERMS = 600


def build_branched_network(inputs: dict[str, Any], n_outputs: int) -> Any:
    """Build the write-up's network: one branch for each input, joined in one wide layer.

    Parameters
    ----------
    inputs : dict of str to KerasTensor of shape (None, n_features)
        The inputs by name. Any input other than "taxa" and "text" is treated as an embedding.
    n_outputs : int
        Number of terms.

    Returns
    -------
    KerasTensor of shape (None, n_outputs)
        Logits.
    """
    layers = load_keras()[0].layers
    branches = []
    for name, x in inputs.items():
        hidden_width, output_width = _BRANCH_WIDTHS.get(name, _EMBEDDING_BRANCH_WIDTHS)
        x = layers.BatchNormalization(momentum=0.9)(layers.Dense(hidden_width)(x))
        branches.append(layers.Dense(output_width)(layers.Dropout(0.5)(layers.LeakyReLU(0.1)(x))))
    x = layers.BatchNormalization(momentum=0.9)(layers.Concatenate()(branches))
    return layers.Dense(n_outputs)(layers.Dense(800, "relu")(x))


def build_shallow_network(inputs: dict[str, Any], n_outputs: int) -> Any:
    """Build a network with one hidden layer over the concatenated inputs.

    Parameters
    ----------
    inputs : dict of str to KerasTensor of shape (None, n_features)
        The inputs by name.
    n_outputs : int
        Number of terms.

    Returns
    -------
    KerasTensor of shape (None, n_outputs)
        Logits.
    """
    layers = load_keras()[0].layers
    x = layers.Dense(512, use_bias=False)(layers.Concatenate()(list(inputs.values())))
    x = layers.Dropout(0.3)(layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x)))
    return layers.Dense(n_outputs, kernel_initializer="zeros")(x)


def compute_weighted_loss(weights: Any, edges: np.ndarray | None, y: Any, logits: Any) -> Any:
    """Compute the weighted cross-entropy, with an optional hierarchy penalty.

    Parameters
    ----------
    weights : ndarray of shape (n_terms,)
        Weight of each term's cross-entropy.
    edges : ndarray of shape (2, n_edges), or None
        Child and parent indices. The excess of a child's probability over its parent's is added.
    y, logits : Tensor of shape (n_proteins, n_terms)
        True labels and the network's outputs.

    Returns
    -------
    Tensor of shape (n_proteins,)
        The loss of each protein.
    """
    _, tf = load_keras()
    loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(y, logits) * weights, 1)
    if edges is None:
        return loss
    child, parent = (tf.gather(tf.transpose(tf.sigmoid(logits)), indices) for indices in edges)
    return loss + tf.reduce_sum(tf.nn.relu(child - parent), 0) / len(weights)


def find_hierarchy_edges(ontology: Ontology, terms: np.ndarray) -> np.ndarray:
    """Pair each of the selected terms with its nearest selected ancestors.

    Parameters
    ----------
    ontology : Ontology
        The full ontology.
    terms : ndarray of shape (n_terms,)
        Indices of the selected terms in the ontology.

    Returns
    -------
    ndarray of shape (2, n_edges)
        Child and parent indices into `terms`: the transitive reduction of the ancestor relation.
    """
    ancestors = ontology.ancestors(terms)[:, terms] - sparse.identity(len(terms), np.float32)
    indirect_ancestors = ancestors.multiply((ancestors @ ancestors) > 0)
    return np.array((ancestors - indirect_ancestors).nonzero())


class TermNetwork(BaseEstimator):
    """Network for the terms of one aspect, for use in `PerAspect`. Defaults follow the write-up.

    Parameters
    ----------
    build : callable
        Builds the layers, as for `kit.models.Network`.
    epochs : int
        Number of epochs. There is no early stopping.
    learning_rate : float
        Initial learning rate.
    lr_milestones : tuple of int
        Epochs at which the learning rate is halved.
    penalize_hierarchy : bool
        Penalise a term's probability for exceeding its parent's.
    weight_by_ia : bool
        Weight each term's loss by its information accretion (IA).
    random_state : int, optional
        Seed of the network.

    Notes
    -----
    An input named "known" has a column for every term of the ontology. The columns of the
    predicted aspect are the target, so they are dropped. Of the others, the 600 with the highest
    IA x frequency are used.
    """

    libraries = Network.libraries

    def __init__(
        self,
        build: Any = build_branched_network,
        epochs: int = 20,
        learning_rate: float = 3e-4,
        lr_milestones: tuple[int, ...] = (10,),
        penalize_hierarchy: bool = False,
        weight_by_ia: bool = True,
        random_state: int | None = None,
    ) -> None:
        self.build = build
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.lr_milestones = lr_milestones
        self.penalize_hierarchy = penalize_hierarchy
        self.weight_by_ia = weight_by_ia
        self.random_state = random_state

    def fit(self, X: dict[str, Any], y: Any, ontology: Ontology, terms: np.ndarray) -> Self:
        """Train the network.

        Parameters
        ----------
        X : dict of str to matrix of shape (n_proteins, n_features)
            The inputs by name. Dense inputs are standardised.
        y : sparse matrix of shape (n_proteins, n_terms)
            Indicators of the true terms.
        ontology : Ontology
            The full ontology.
        terms : ndarray of shape (n_terms,)
            Index in the ontology of each column of `y`.

        Returns
        -------
        self
        """
        if "known" in X:
            self.known_terms_ = _select_known_terms(X["known"], ontology, terms)
        self.scalings_ = {
            name: _fit_scaling(matrix) for name, matrix in X.items() if not sparse.issparse(matrix)
        }
        weights = ontology.weights[terms] if self.weight_by_ia else np.ones(len(terms))
        edges = find_hierarchy_edges(ontology, terms) if self.penalize_hierarchy else None
        self.network_ = Network(
            build=self.build,
            objective=partial(compute_weighted_loss, np.float32(weights / weights.mean()), edges),
            epochs=self.epochs,
            learning_rate=self.learning_rate,
            halve_at=self.lr_milestones,
            patience=None,
            weight_decay=0,
            batch_size=256,
            standardize=False,
            task="multilabel",
            random_state=self.random_state,
        ).fit(self._transform_inputs(X), y.toarray())
        return self

    def predict_proba(self, X: dict[str, Any]) -> np.ndarray:
        """Return probabilities of shape (n_proteins, n_terms)."""
        return self.network_.predict_proba(self._transform_inputs(X))

    def _transform_inputs(self, X: dict[str, Any]) -> dict[str, Any]:
        X = X | {name: (X[name] - mean) * scale for name, (mean, scale) in self.scalings_.items()}
        if "known" in X:
            X["known"] = X["known"][:, self.known_terms_] * np.float32(0.3)
        return X


def _select_known_terms(annotations: Any, ontology: Ontology, terms: np.ndarray) -> np.ndarray:
    """Return the terms with the highest IA x frequency outside the aspect of `terms`."""
    importances = annotations.getnnz(axis=0) * ontology.weights
    target_aspect = next(span for span in ontology.aspects.values() if terms[0] in span)
    importances[target_aspect.start : target_aspect.stop] = 0
    term_count = min(_MAX_KNOWN_TERMS, np.sum(importances > 0))
    return np.argsort(-importances, kind="stable")[:term_count]


def _fit_scaling(embedding: np.ndarray) -> tuple[Any, Any]:
    """Return the column means and factors that give rows a norm near the sparse inputs' norm."""
    sample = embedding[:: max(1, len(embedding) // 5000)]
    divisors = sample.std(axis=0) * np.sqrt(sample.shape[1]) / 3
    return sample.mean(axis=0), np.float32(1 / np.where(divisors > 0, divisors, np.inf))
