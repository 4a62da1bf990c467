"""The facade that notebooks use."""
