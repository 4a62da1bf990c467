"""Transformers for scikit-learn pipelines.

Transformers with a `columns` parameter return their input frame with columns added or replaced,
so they can be chained. With `columns=None`, each selects the columns that it applies to.
"""

from kit._lazy import attach_lazy_exports

__getattr__, __dir__, __all__ = attach_lazy_exports(
    __name__,
    {
        "aggregates": ["GroupAggregates"],
        "blocks": ["BlockScaler"],
        "categories": ["Categories", "ColumnPairs", "FrequencyEncoder"],
        "codes": ["CodeParts"],
        "columns": ["DropConstant"],
        "compositions": ["Normalizer", "clr"],
        "dates": ["DateParts"],
        "kmer_table": ["count_samples"],
        "kmers": ["count_kmers"],
        "matrices": ["ScaledMatrix", "TreeMatrix"],
        "missing_values": ["FillGaps", "GapCount"],
        "protein_embeddings": ["embed"],
        "reduction": ["PCA", "PLS", "SVD"],
        "relations": ["SideTable"],
        "side_tables": ["SideFeatures"],
        "target_encoding": ["TargetEncoder"],
        "text": ["TextSummary", "Tfidf"],
    },
)
