name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip cannot install from a shallow clone's git URL
      - uses: actions/setup-python@v5
        with:
          # The last is the default. 3.13 runs the tests at Kaggle's versions.
          python-version: |
            3.13
            3.14
      - run: bash .ci/run
