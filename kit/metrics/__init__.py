"""The built-in metrics, and the post-processing of predictions for them."""

from kit.metrics.blocks import block_scores, block_table
from kit.metrics.registry import METRICS, Metric, get_metric

__all__ = ["METRICS", "Metric", "block_scores", "block_table", "get_metric"]
