# The tests that need only a checkout and `.[test]`. `.ci/run` is the whole check, on Debian.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: python -m pip install --editable ".[test]"
      - name: Run the demo
        run: opsmith demo
      - name: Run the tests
        run: python -m pytest --self-contained -n auto --dist worksteal
        env:
          PYTHONUTF8: "1" # Tests write their own files without naming an encoding. The product always names one.
