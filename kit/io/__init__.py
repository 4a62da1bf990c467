"""Read and write files, and operate on the frames and arrays that they hold."""

from kit._lazy import attach_lazy_exports

__getattr__, __dir__, __all__ = attach_lazy_exports(
    __name__,
    {
        "fasta": ["read_fasta"],
        "inputs": ["row_hashes"],
        "obo": ["read_obo", "read_weights"],
        "pairs": ["read_pairs"],
        "tables": ["read_table"],
    },
)
