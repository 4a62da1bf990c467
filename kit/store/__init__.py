"""Stored runs, features and fold checkpoints."""
