"""`kit new`: create a competition from its files."""
