"""`kit audit`: detect leakage that makes a CV score optimistic."""
