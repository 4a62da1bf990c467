"""The default hyperparameter search spaces."""

from typing import Any

from kit.models.boosting import CatBoost, LightGBM, XGBoost
from kit.models.linear import Linear
from kit.models.network import Network
from kit.models.ranking import KernelSVM, RankingSVM
from kit.models.trees import ExtraTrees

# Early stopping sets a booster's rounds. Its learning rate is not searched, because a lower rate is
# nearly always more accurate and slower.
_SPACES: dict[type, dict[str, Any]] = {
    LightGBM: {
        "num_leaves": (4, 256, "log"),
        "min_child_samples": (2, 200, "log"),
        "colsample_bytree": (0.1, 1.0),
        "subsample": (0.5, 1.0),
        "reg_lambda": (0.01, 100.0, "log"),
        "extra_trees": [False, True],
    },
    XGBoost: {
        "max_depth": (2, 10),
        "min_child_weight": (0.5, 100.0, "log"),
        "colsample_bytree": (0.1, 1.0),
        "subsample": (0.5, 1.0),
        "reg_lambda": (0.01, 100.0, "log"),
    },
    CatBoost: {
        "depth": (3, 9),
        "l2_leaf_reg": (0.3, 100.0, "log"),
        "random_strength": (0.1, 10.0, "log"),
    },
    ExtraTrees: {"max_features": (0.05, 1.0, "log"), "min_samples_leaf": (1, 30, "log")},
    Linear: {"bins": (2, 16, "log"), "penalty": (0.01, 1000.0, "log")},
    Network: {
        "hidden": [(64,), (256,), (128, 128), (256, 256, 256)],
        "dropout": (0.0, 0.5),
        "learning_rate": (3e-4, 1e-2, "log"),
        "weight_decay": (1e-3, 1.0, "log"),
    },
    RankingSVM: {"C": (1e-4, 1.0, "log"), "cost": (1.0, 30.0, "log")},
    KernelSVM: {"C": (0.1, 30.0, "log"), "gamma": (0.01, 1.0, "log")},
}


def get_default_space(estimator: Any) -> dict[str, Any]:
    """Get the default search space of each of kit's models in an estimator.

    Parameters
    ----------
    estimator : estimator or pipeline

    Returns
    -------
    dict
        Maps each `set_params` name to a list of choices, or to (low, high) or (low, high, "log").

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> list(get_default_space(make_pipeline(Linear())))
    ['linear__bins', 'linear__penalty']
    """
    steps = {"": estimator} | {f"{name}__": step for name, step in estimator.get_params().items()}
    return {
        prefix + name: values
        for prefix, step in steps.items()
        for model_class, space in _SPACES.items()
        for name, values in space.items()
        if isinstance(step, model_class)
    }
