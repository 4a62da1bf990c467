"""Paths, competition.toml and the Kaggle runtime. Importing this loads no third-party library."""
