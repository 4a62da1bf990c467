"""Gradient boosting: stop early on an inner split, then refit on all the training rows."""

import ctypes
import json
import math
import sys
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import cpu_count
from scipy import sparse
from scipy.special import expit

from kit.features.matrices import TreeMatrix
from kit.io.inputs import Inputs, members
from kit.models.base import Model, Rows
from kit.models.gpu import SplitCategoryMatrix

_ROUNDS_ALIASES = {"iterations", "num_iterations", "num_boost_round", "num_round", "num_trees"}
_MIN_SAMPLED_COLUMNS = 6
_MAX_QUERY_SIZE = 10_000  # LightGBM's limit
_PER_COLUMN_PARAMS = {
    *("monotone_constraints", "monotone_constraint", "monotonic_cst", "mc"),
    *("feature_contri", "feature_contrib", "feature_penalty", "fc", "fp"),
    *("max_bin_by_feature", "cegb_penalty_feature_lazy", "cegb_penalty_feature_coupled"),
}


class Booster(Model):
    """Base class of the boosters, which accept categorical columns and missing values.

    Parameters
    ----------
    n_estimators : int, default=3000
        The maximum number of boosting rounds.
    learning_rate : float, optional
        By default it increases with the row count, from 0.03 to 0.1.
    patience : int or None, default=60
        Early stopping rounds: stop after this many without improvement. None trains all
        `n_estimators` rounds.
    gpu : bool, optional
        Train on the GPU. `cross_validate` defaults it to `gpu` in competition.toml.
    n_jobs : int, optional
        The thread count. By default, 1 for a small table and otherwise one per physical core.
    task, loss, cv, random_state
        As in `Model`.
    **params
        The library's parameters, which override the defaults of this class.

    Attributes
    ----------
    rounds_ : list of int
        The final model's number of rounds for each target.
    feature_importances_ : ndarray of shape (n_features,)
        The fraction of the split gain of each column in `feature_names_`.
    """

    def __init__(
        self,
        *,
        n_estimators: int = 3000,
        learning_rate: float | None = None,
        patience: int | None = 60,
        gpu: bool | None = None,
        n_jobs: int | None = None,
        task: str | None = None,
        loss: str | None = None,
        cv: Any = None,
        random_state: int | None = None,
        **params: Any,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.patience = patience
        self.gpu = gpu
        self.n_jobs = n_jobs
        self.task = task
        self.loss = loss
        self.cv = cv
        self.random_state = random_state
        self._params = params

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the named parameters and the library's parameters."""
        return super().get_params(deep) | self._params

    def set_params(self, **params: Any) -> Self:
        """Set named parameters or the library's parameters."""
        named = {name: params.pop(name) for name in super().get_params(False) if name in params}
        self._params = self._params | params
        return super().set_params(**named)

    def _fit(self, rows: Rows) -> None:
        if aliases := self._params.keys() & _ROUNDS_ALIASES:
            raise ValueError(f"Pass the number of rounds as n_estimators, not as {min(aliases)}.")
        self.matrix_ = self._create_matrix().fit(rows.X)
        self.feature_names_ = self.matrix_.names_
        row_count, column_count = len(rows.y), len(self.feature_names_)
        default_rate = float(np.interp(row_count, [2e3, 1e5], [0.03, 0.1]))
        self.learning_rate_ = self.learning_rate or default_rate
        # On a small table, threads save little time and are very slow if the cores are busy.
        core_count = cpu_count(True) if row_count * column_count > 200_000 else 1
        self.thread_count_ = self.n_jobs if self.n_jobs and self.n_jobs > 0 else core_count
        split = self._inner(rows)[-1] if self.patience else None
        self.boosters_: list[Any] = []
        self.rounds_ = []
        gain = np.zeros(column_count)
        for target in replace(rows, X=self.matrix_.transform(rows.X)).split_by_target():
            if np.ptp(target.y) == 0:  # A rare label may have no positive row in a fold.
                self.boosters_.append(float(target.y[0]))
                self.rounds_.append(0)
                continue
            rounds = self.n_estimators
            if split is not None and np.ptp(target.y[split[0]]) > 0:
                train_indices, validation_indices = split
                _, best = self._train(target[train_indices], rounds, target[validation_indices])
                # The optimal number of rounds increases with the row count.
                rounds = min(rounds, round(best * (row_count / len(train_indices)) ** 0.75))
            booster, _ = self._train(target, rounds)
            self.boosters_.append(booster)
            self.rounds_.append(rounds)
            gain += self._get_split_gain(booster)
        self.feature_importances_ = gain / (gain.sum() or 1)

    def _predict(self, X: Inputs) -> np.ndarray:
        X = self.matrix_.transform(X)
        outputs = [
            np.full(X.shape[0], booster)
            if isinstance(booster, float)
            else self._predict_booster(booster, X)
            for booster in self.boosters_
        ]
        return np.column_stack(outputs)

    def _create_matrix(self) -> TreeMatrix:
        return TreeMatrix()

    def _get_column_fraction(self) -> float:
        """Return the default fraction of columns per tree; interactions need several columns."""
        return float(np.clip(_MIN_SAMPLED_COLUMNS / max(len(self.feature_names_), 1), 0.6, 1))

    def _select_objective(
        self, l2: str, l1: str, pinball: str, binary: str, multiclass: str
    ) -> str:
        if self.task_ == "regression":
            return {None: l2, 0.5: l1}.get(self._get_quantile(), pinball)
        return multiclass if self.task_ == "multiclass" else binary

    def _import_library(self) -> ModuleType:
        try:
            return import_module(self.libraries[0])
        except ImportError:
            raise ImportError(
                f"{type(self).__name__} is not installed. Run: pip install 'kaggle-kit[boosters]'"
            ) from None

    def _train(self, rows: Rows, rounds: int, validation: Rows | None = None) -> tuple[Any, int]:
        """Return a trained booster and its best number of rounds on `validation`."""
        raise NotImplementedError

    def _predict_booster(self, booster: Any, X: Any) -> np.ndarray:
        raise NotImplementedError

    def _get_split_gain(self, booster: Any) -> np.ndarray:
        raise NotImplementedError


class LightGBM(Booster):
    """Gradient boosting with LightGBM.

    On the GPU, a categorical column of more than 254 levels is split into several columns, whose
    importances are summed.

    Parameters
    ----------
    n_estimators, learning_rate, patience, gpu, n_jobs, task, loss, cv, random_state
        As in `Booster`.
    **params
        LightGBM's parameters, under any alias. A ranking `objective` uses `groups` as queries.

    Examples
    --------
    >>> X = np.arange(200.0).reshape(-1, 1)
    >>> LightGBM(num_leaves=4).fit(X, X[:, 0] > 99).predict(X[[5, 150]]).tolist()
    [False, True]
    """

    libraries = ("lightgbm",)

    def _fit(self, rows: Rows) -> None:
        lightgbm = self._import_library()
        # LightGBM ignores an unknown parameter.
        aliases = _load_lightgbm_aliases(lightgbm)
        if aliases and (unknown := self._params.keys() - aliases.keys()):
            matches = get_close_matches(min(unknown), aliases, 1)
            hint = f" Did you mean {matches[0]}?" if matches else ""
            raise ValueError(f"LightGBM has no parameter {min(unknown)}.{hint}")
        try:
            super()._fit(rows)
        except lightgbm.basic.LightGBMError as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            if "cannot run on GPU" in cause:
                advice = "Set max_bin <= 255"
            elif "OpenCL" in cause or "GPU Tree Learner" in cause:
                advice = (
                    "It needs an OpenCL device and driver. On Kaggle, set `accelerator` under "
                    "[kaggle] and list this notebook in `accelerated`"
                )
            else:
                raise
            raise ValueError(
                f"LightGBM cannot train on the GPU ({cause}). {advice}, or set gpu = false."
            ) from None

    @property
    def _is_ranking(self) -> bool:
        return self._params.get("objective") in ("lambdarank", "rank_xendcg")

    def _create_matrix(self) -> TreeMatrix:
        default_device = "gpu" if self.gpu else "cpu"
        device = self._params.get("device_type", self._params.get("device", default_device))
        if device.lower() != "gpu":
            return TreeMatrix()
        return SplitCategoryMatrix(self._params.get("min_data_in_bin", 3))

    def _expand_params(self) -> dict[str, Any]:
        """Return the user's parameters, with per-column values extended to the split columns."""
        params = dict(self._params)
        if not isinstance(self.matrix_, SplitCategoryMatrix) or not self.matrix_.code_tables_:
            return params
        sources = self.matrix_.source_indices_
        for name, value in self._params.items():
            if name in _PER_COLUMN_PARAMS and np.shape(value) == (len(self.feature_names_),):
                params[name] = np.asarray(value)[sources].tolist()
            elif name == "interaction_constraints" and value:
                groups = json.loads(f"[{value}]") if isinstance(value, str) else value
                masks = (np.isin(sources, list(group)) for group in groups)
                params[name] = [np.flatnonzero(mask).tolist() for mask in masks]
        return params

    def _train(self, rows: Rows, rounds: int, validation: Rows | None = None) -> tuple[Any, int]:
        lightgbm = self._import_library()
        objective = self._select_objective("l2", "l1", "quantile", "binary", "multiclass")
        defaults = {
            "objective": objective,
            **({"alpha": self._get_quantile()} if objective == "quantile" else {}),
            "num_class": len(self.classes_) if self.task_ == "multiclass" else 1,
            "learning_rate": self.learning_rate_,
            "subsample": 0.8,
            "subsample_freq": 1,
            "colsample_bytree": self._get_column_fraction(),
            "min_child_samples": int(np.clip(len(rows.y) // 50, 2, 20)),
            "reg_lambda": 1.0,
            "min_data_per_group": 20,
            "device": "gpu" if self.gpu else "cpu",
            "n_jobs": self.thread_count_,
            "random_state": self.random_state or 0,
            "deterministic": True,
            "force_col_wise": not self._params.get("force_row_wise"),
            "verbose": -1,
        }
        if self._is_ranking:
            defaults["eval_at"] = [_MAX_QUERY_SIZE]  # Early stopping scores the entire query.
            # Ranking objectives overfit without column sampling, so narrow tables sample by node.
            defaults["colsample_bynode"] = 0.6 / self._get_column_fraction()
        # Of two aliases, LightGBM would not always prefer the user's.
        aliases = _load_lightgbm_aliases(lightgbm)
        overridden = {alias for name in self._params for alias in aliases.get(name, ())}
        params = {name: value for name, value in defaults.items() if name not in overridden}
        dataset = self._create_dataset(rows)
        booster = lightgbm.train(
            params | self._expand_params(),
            dataset,
            rounds,
            valid_sets=validation and [self._create_dataset(validation, reference=dataset)],
            callbacks=validation and [lightgbm.early_stopping(self.patience, True, verbose=False)],
        )
        return booster, booster.best_iteration or rounds

    def _create_dataset(self, rows: Rows, **options: Any) -> Any:
        if self._is_ranking and rows.groups is not None:  # Each query's rows must be adjacent.
            queries = _split_into_queries(rows.groups, rows.y)
            rows, options["group"] = rows[np.concatenate(queries)], list(map(len, queries))
        options["categorical_feature"] = self.matrix_.categorical_
        return self._import_library().Dataset(rows.X, rows.y, weight=rows.weight, **options)

    def _predict_booster(self, booster: Any, X: Any) -> np.ndarray:
        outputs = booster.predict(X, num_threads=self.thread_count_)
        return expit(outputs) if self._is_ranking else outputs

    def _get_split_gain(self, booster: Any) -> np.ndarray:
        gain = booster.feature_importance("gain")
        if isinstance(self.matrix_, SplitCategoryMatrix):
            return np.bincount(self.matrix_.source_indices_, gain)
        return gain


@cache
def _load_lightgbm_aliases(lightgbm: Any) -> dict[str, list[str]]:
    """Map each parameter name to all its aliases; empty if the shared library is not found."""
    # Only the C API lists the parameters. A wheel bundles the library; conda puts it in the prefix.
    pattern = {"win32": "*/lib_lightgbm.dll", "darwin": "lib/lib_lightgbm.dylib"}.get(
        sys.platform, "lib/lib_lightgbm.so"
    )
    paths = [*Path(lightgbm.__file__).parent.glob(pattern), *Path(sys.prefix).glob(pattern)]
    if not paths:
        return {}
    buffer, length = ctypes.create_string_buffer(2**20), ctypes.c_int64()
    library = ctypes.CDLL(str(paths[0]))
    library.LGBM_DumpParamAliases(ctypes.c_int64(len(buffer)), ctypes.byref(length), buffer)
    groups = [[name, *aliases] for name, aliases in json.loads(buffer.value).items()]
    return {name: group for group in groups for name in group}


def _split_into_queries(groups: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Return each query's row indices. An oversized group becomes several stratified queries."""
    queries = []
    for indices in members(groups):
        query_count = math.ceil(len(indices) / _MAX_QUERY_SIZE)
        order = indices[np.argsort(y[indices], kind="stable")]
        queries += [np.sort(order[start::query_count]) for start in range(query_count)]
    return queries


class XGBoost(Booster):
    """Gradient boosting with XGBoost. Requires the `boosters` extra.

    Parameters
    ----------
    n_estimators, learning_rate, patience, gpu, n_jobs, task, loss, cv, random_state
        As in `Booster`.
    **params
        XGBoost's parameters.
    """

    libraries = ("xgboost", "xgboost-cpu")

    def _train(self, rows: Rows, rounds: int, validation: Rows | None = None) -> tuple[Any, int]:
        objective = self._select_objective(
            "reg:squarederror",
            "reg:absoluteerror",
            "reg:quantileerror",
            "binary:logistic",
            "multi:softprob",
        )
        is_quantile = self._params.get("objective", objective) == objective == "reg:quantileerror"
        defaults = {
            "objective": objective,
            **({"quantile_alpha": self._get_quantile()} if is_quantile else {}),
            **({"num_class": len(self.classes_)} if self.task_ == "multiclass" else {}),
            "eta": self.learning_rate_,
            "subsample": 0.8,
            "colsample_bytree": self._get_column_fraction(),
            "device": "cuda" if self.gpu else "cpu",
            "nthread": self.thread_count_,
            "seed": self.random_state or 0,
        }
        booster = self._import_library().train(
            defaults | self._params,
            self._create_dmatrix(rows.X, rows.y, rows.weight),
            rounds,
            evals=validation
            and [(self._create_dmatrix(validation.X, validation.y, validation.weight), "valid")],
            early_stopping_rounds=validation and self.patience,
            verbose_eval=False,
        )
        return booster, booster.best_iteration + 1 if validation else rounds

    def _create_dmatrix(self, X: Any, y: Any = None, weight: Any = None) -> Any:
        feature_types = np.full(X.shape[1], "q")
        feature_types[self.matrix_.categorical_] = "c"
        options = {"feature_types": feature_types.tolist(), "nthread": self.thread_count_}
        xgboost = self._import_library()
        return xgboost.DMatrix(X, y, weight=weight, enable_categorical=True, **options)

    def _predict_booster(self, booster: Any, X: Any) -> np.ndarray:
        return booster.predict(self._create_dmatrix(X))

    def _get_split_gain(self, booster: Any) -> np.ndarray:
        gains = booster.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{index}", 0) for index in range(len(self.feature_names_))])


class CatBoost(Booster):
    """Gradient boosting with CatBoost. Requires the `boosters` extra.

    Parameters
    ----------
    n_estimators, learning_rate, patience, gpu, n_jobs, task, loss, cv, random_state
        As in `Booster`.
    **params
        CatBoost's parameters.
    """

    libraries = ("catboost",)

    def _train(self, rows: Rows, rounds: int, validation: Rows | None = None) -> tuple[Any, int]:
        pinball = f"Quantile:alpha={self._get_quantile()}"
        defaults = {
            "loss_function": self._select_objective(
                "RMSE", "MAE", pinball, "Logloss", "MultiClass"
            ),
            **({"classes_count": len(self.classes_)} if self.task_ == "multiclass" else {}),
            "learning_rate": self.learning_rate_,
            "task_type": "GPU" if self.gpu else "CPU",
            "thread_count": self.thread_count_,
            "random_seed": self.random_state or 0,
            "allow_writing_files": False,
            "logging_level": "Silent",
        }
        booster = self._import_library().CatBoost(defaults | self._params | {"iterations": rounds})
        booster.fit(
            self._create_pool(rows.X, rows.y, rows.weight),
            eval_set=validation
            and self._create_pool(validation.X, validation.y, validation.weight),
            early_stopping_rounds=validation and self.patience,
        )
        return booster, booster.tree_count_

    def _create_pool(self, X: Any, y: Any = None, weight: Any = None) -> Any:
        if sparse.issparse(X):  # CatBoost requires int32 indices, to which this downcasts.
            X = sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape)
        if categorical := self.matrix_.categorical_:  # CatBoost requires integer codes.
            X = pd.DataFrame(X.toarray() if sparse.issparse(X) else X)
            X = X.fillna(dict.fromkeys(categorical, -1)).astype(dict.fromkeys(categorical, int))
        return self._import_library().Pool(X, y, weight=weight, cat_features=categorical)

    def _predict_booster(self, booster: Any, X: Any) -> np.ndarray:
        output_type = "RawFormulaVal" if self.task_ == "regression" else "Probability"
        pool = self._create_pool(X)
        outputs = booster.predict(pool, output_type, thread_count=self.thread_count_)
        return outputs[:, 1] if self.task_ in ("binary", "multilabel") else outputs

    def _get_split_gain(self, booster: Any) -> np.ndarray:
        return np.nan_to_num(booster.get_feature_importance())
