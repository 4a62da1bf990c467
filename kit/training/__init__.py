"""The cross-validation loop, the estimator adapter and tuning."""
