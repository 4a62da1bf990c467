"""Blend runs."""
