"""Hash the data, code and external inputs that make a result."""

from kit._lazy import attach_lazy_exports

__getattr__, __dir__, __all__ = attach_lazy_exports(__name__, {"hashing": ["digest"]})
