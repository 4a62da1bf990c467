"""scikit-learn estimators for every input type and task that `cross_validate` supports."""

from kit.models.adversarial import adversarial_validation
from kit.models.boosting import CatBoost, LightGBM, XGBoost
from kit.models.linear import Linear
from kit.models.listwise import ListwiseNetwork
from kit.models.network import Network
from kit.models.per_aspect import PerAspect
from kit.models.ranking import BlockAverage, KernelSVM, RankingSVM
from kit.models.reranking import SecondLook
from kit.models.ridge import Ridge
from kit.models.self_training import SelfTraining
from kit.models.trees import ExtraTrees
from kit.models.wrappers import Deduplicated, PerValue

__all__ = [
    "BlockAverage",
    "CatBoost",
    "Deduplicated",
    "ExtraTrees",
    "KernelSVM",
    "LightGBM",
    "Linear",
    "ListwiseNetwork",
    "Network",
    "PerAspect",
    "PerValue",
    "RankingSVM",
    "Ridge",
    "SecondLook",
    "SelfTraining",
    "XGBoost",
    "adversarial_validation",
]
