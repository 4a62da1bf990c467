"""Find, read, validate and cache a competition's tables."""

from kit._lazy import attach_lazy_exports

__getattr__, __dir__, __all__ = attach_lazy_exports(__name__, {"discovery": ["find_table"]})
