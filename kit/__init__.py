"""A Kaggle competition kit: files -> features -> folds -> runs -> blend -> submission."""

from kit._lazy import attach_lazy_exports

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = attach_lazy_exports(
    __name__,
    {
        "competition.facade": ["Competition"],
        "problem.extra_rows": ["Extra"],
        "store.load_run": ["Run"],
    },
    modules=["cluster", "features", "folds", "io", "metrics", "models", "plots"],
)
