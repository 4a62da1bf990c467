"""A dense Keras network, and a training loop that also serves custom architectures."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from kit.features.matrices import ScaledMatrix
from kit.io.inputs import Inputs, as_input_mapping, chunks
from kit.models.base import Model, Rows

_MAX_EPOCH_ROWS = 100_000  # with early stopping


class Network(Model):
    """A dense network that stops early on an inner split, on a GPU if TensorFlow finds one.

    Parameters
    ----------
    hidden : sequence of int, default=(128, 128)
        The widths of the hidden layers. A skip connection joins the inputs to the output layer.
    dropout : float, default=0.1
        The dropout rate after each hidden layer.
    learning_rate : float, default=0.002
        AdamW's initial learning rate.
    weight_decay : float, default=0.05
        AdamW's weight decay.
    epochs : int, default=100
        The maximum number of epochs. With early stopping, an epoch has at most 100,000 rows.
    patience : int or None, default=8
        Early stopping rounds: stop after this many epochs without improvement. The learning rate
        is halved on a plateau before that. None trains all `epochs` on all the rows.
    halve_at : sequence of int, default=()
        Learning rate milestones: also halve the rate after these numbers of epochs.
    batch_size : int, optional
        By default it increases with the row count, from 32 to 512.
    bins : int, default=8
        The number of piecewise-linear bins for each numeric column; see `ScaledMatrix`.
    standardize : bool, default=True
        If False, inputs and targets are not scaled, as is appropriate for principal components.
    build : callable, optional
        `build(inputs, n_outputs)` returns a custom network's output tensor, before any sigmoid
        or softmax. `inputs` maps the names in `X` ("X" for a single input) to `keras.Input`s.
    objective : callable, optional
        `objective(y, outputs)` returns each row's loss as a tensor. It replaces the task's loss.
    task, loss, cv, random_state
        As in `Model`.

    Attributes
    ----------
    model_ : keras.Model
    """

    libraries = ("keras", "tensorflow", "tensorflow-cpu")

    def __init__(
        self,
        *,
        hidden: Sequence[int] = (128, 128),
        dropout: float = 0.1,
        learning_rate: float = 2e-3,
        weight_decay: float = 0.05,
        epochs: int = 100,
        patience: int | None = 8,
        halve_at: Sequence[int] = (),
        batch_size: int | None = None,
        bins: int = 8,
        standardize: bool = True,
        build: Callable[[dict[str, Any], int], Any] | None = None,
        objective: Callable[[Any, Any], Any] | None = None,
        task: str | None = None,
        loss: str | None = None,
        cv: Any = None,
        random_state: int | None = None,
    ) -> None:
        self.hidden = hidden
        self.dropout = dropout
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.epochs = epochs
        self.patience = patience
        self.halve_at = halve_at
        self.batch_size = batch_size
        self.bins = bins
        self.standardize = standardize
        self.build = build
        self.objective = objective
        self.task = task
        self.loss = loss
        self.cv = cv
        self.random_state = random_state

    def _fit(self, rows: Rows) -> None:
        keras, _ = load_keras()
        keras.utils.set_random_seed(self.random_state or 0)  # Keras has no other way to seed layers
        split = self._inner(rows)[-1] if self.patience else (np.arange(len(rows.y)), np.arange(0))
        self.matrix_ = ScaledMatrix(self.bins, join=False).fit(rows.X) if self.standardize else None
        X = {name: array for name, array in self._transform(rows.X).items() if array.shape[1]}
        y = rows.y.reshape(len(rows.y), -1)
        if self.task_ == "multiclass":
            y = y == np.arange(len(self.classes_))
        # The network predicts the deviation from the prior or the mean, at unit scale.
        self.offset_, self.scale_ = y.mean(axis=0, dtype=float), np.ones(y.shape[1])
        if self.task_ == "regression":
            self.scale_ = np.where(self.standardize & (y.std(axis=0) > 0), y.std(axis=0), 1)
            y = (y - self.offset_) / self.scale_
        else:
            prior = np.clip(self.offset_, 1e-5, 1 - 1e-5)
            self.offset_ = np.log(prior if self.task_ == "multiclass" else prior / (1 - prior))
        weight = np.ones(len(y)) if rows.weight is None else rows.weight / rows.weight.mean()
        inputs = {name: keras.Input(array.shape[1:], name=name) for name, array in X.items()}
        self.model_ = keras.Model(inputs, (self.build or self._build_layers)(inputs, y.shape[1]))
        self._train(replace(rows, X=X, y=y, weight=weight), *split)

    def _transform(self, X: Inputs) -> dict[str, Any]:
        return as_input_mapping(X if self.matrix_ is None else self.matrix_.transform(X))

    def _build_layers(self, inputs: dict[str, Any], n_outputs: int) -> Any:
        layers = load_keras()[0].layers
        x = features = layers.Concatenate()(list(inputs.values()))
        for width in self.hidden:
            x = layers.Dropout(self.dropout)(layers.Dense(width, "relu")(x))
        x = layers.Concatenate()([x, features]) if self.hidden else x
        return layers.Dense(n_outputs, kernel_initializer="zeros")(x)

    def _compute_losses(self, y: Any, outputs: Any) -> Any:
        _, tf = load_keras()
        if self.task_ == "regression" and not self.objective:
            errors, quantile = y - outputs, self._get_quantile()
            if quantile is None:
                return tf.reduce_mean(tf.square(errors), 1)
            return tf.reduce_mean(tf.abs(errors) + (2 * quantile - 1) * errors, 1)
        logits = outputs if self.task_ == "regression" else outputs + np.float32(self.offset_)
        if self.objective:
            return self.objective(y, logits)
        if self.task_ == "multiclass":
            return -tf.reduce_sum(y * tf.nn.log_softmax(logits), 1)
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(y, logits), 1)

    def _sample_epoch(
        self, rows: Rows, indices: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the row indices of one epoch, in training order."""
        return rng.permutation(indices)[: _MAX_EPOCH_ROWS if self.patience else None]

    def _get_batch_size(self, row_count: int) -> int:
        return self.batch_size or int(np.clip(row_count // 40, 32, 512))

    def _compute_validation_loss(self, rows: Rows) -> float:
        rows = rows[:: max(1, len(rows.y) // 50_000)]
        losses = self._compute_losses(_to_dense(rows.y), self._compute_outputs(rows.X))
        return np.average(losses, weights=rows.weight)

    def _compile_training(self, rows: Rows, optimizer: Any, batch_size: int) -> Callable[..., None]:
        """Return a function of (X, y, weight) that trains on all their batches in one graph."""
        _, tf = load_keras()
        model = self.model_

        # Keras' `fit` takes longer to start an epoch than a small table takes to train.
        def train_chunk(X: Any, y: Any, weight: Any) -> None:
            def train_batch(start: Any) -> list[Any]:
                batch = slice(start, start + batch_size)
                with tf.GradientTape() as tape:
                    outputs = model(
                        {name: array[batch] for name, array in X.items()}, training=True
                    )
                    losses = self._compute_losses(y[batch], outputs) * weight[batch]
                    loss = tf.reduce_sum(losses) / batch_size + sum(model.losses)
                optimizer.apply(tape.gradient(loss, model.trainable_variables))
                return [start + batch_size]

            tf.while_loop(
                lambda start: start < tf.shape(y)[0], train_batch, [0], parallel_iterations=1
            )

        signature = tf.nest.map_structure(
            lambda array: tf.TensorSpec((None, *array.shape[1:]), tf.float32),
            [rows.X, rows.y, rows.weight],
        )
        return tf.function(train_chunk, input_signature=signature, autograph=False)

    def _train(self, rows: Rows, train_indices: np.ndarray, validation_indices: np.ndarray) -> None:
        keras, tf = load_keras()
        rng = np.random.default_rng(self.random_state or 0)
        batch_size = self._get_batch_size(len(train_indices))
        chunk_size = max(next(chunks(rows.X)).stop // batch_size, 1) * batch_size
        optimizer = keras.optimizers.AdamW(self.learning_rate, self.weight_decay)
        optimizer.build(self.model_.trainable_variables)
        train_chunk = self._compile_training(rows, optimizer, batch_size)
        validation = rows[validation_indices]
        best_loss, best_weights, plateau_epochs = np.inf, self.model_.get_weights(), 0
        for epoch in range(self.epochs):
            if epoch in self.halve_at:
                optimizer.learning_rate.assign(optimizer.learning_rate * 0.5)
            order = self._sample_epoch(rows, train_indices, rng)
            for row_slice in chunks(order, chunk_size):
                chunk = rows[order[row_slice]]
                train_chunk(*tf.nest.map_structure(_to_dense, [chunk.X, chunk.y, chunk.weight]))
            if not self.patience:
                continue
            loss = self._compute_validation_loss(validation)
            plateau_epochs = 0 if loss < best_loss * 0.999 else plateau_epochs + 1
            if loss < best_loss:
                best_loss, best_weights = loss, self.model_.get_weights()
            if plateau_epochs >= self.patience:
                break
            if plateau_epochs and plateau_epochs % max(self.patience // 4, 1) == 0:
                optimizer.learning_rate.assign(optimizer.learning_rate * 0.5)
        if self.patience:
            self.model_.set_weights(best_weights)

    def _compute_outputs(self, X: dict[str, Any]) -> np.ndarray:
        batches = (
            {name: _to_dense(X[name][row_slice]) for name in self.model_.input}
            for row_slice in chunks(X)
        )
        return np.vstack([self.model_(batch, training=False) for batch in batches])

    def _predict(self, X: Inputs) -> np.ndarray:
        values = self._compute_outputs(self._transform(X)) * self.scale_ + self.offset_
        if self.task_ == "regression":
            return values
        return softmax(values, axis=1) if self.task_ == "multiclass" else expit(values)


def _to_dense(array: Any) -> np.ndarray:
    return np.asarray(array.toarray() if sparse.issparse(array) else array, np.float32)


@cache
def load_keras() -> tuple[Any, Any]:
    """Import Keras and TensorFlow in deterministic mode, suppressing their start-up logs.

    Returns
    -------
    keras, tensorflow : module
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    if thread_count := os.environ.get("OMP_NUM_THREADS"):  # the thread limit of a parallel fold
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", thread_count)
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
    stderr = os.dup(2)
    try:
        with tempfile.TemporaryFile() as sink:
            os.dup2(sink.fileno(), 2)
            import keras
            import tensorflow as tf

            for gpu in tf.config.list_physical_devices("GPU"):
                if not tf.config.experimental.get_memory_growth(gpu):
                    with suppress(RuntimeError):  # raised if the GPU is already initialised
                        tf.config.experimental.set_memory_growth(gpu, True)
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    tf.get_logger().setLevel("ERROR")
    tf.config.experimental.enable_op_determinism()
    return keras, tf
