name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install OpenMP for XGBoost and LightGBM
        if: runner.os == 'macOS'
        run: brew install libomp
      - run: python run.py test

  checks:
    strategy:
      fail-fast: false
      matrix:
        job: [lint, docs, demo, slow, spark, torch, lowest, installs, scikit-learn-tests]
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      # PyTorch's CPU build is not on PyPI.
      PIP_EXTRA_INDEX_URL: ${{ matrix.job == 'torch' && 'https://download.pytorch.org/whl/cpu' || '' }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-java@v5
        if: matrix.job == 'spark'
        with:
          distribution: temurin
          java-version: "17"
      - run: python run.py ${{ matrix.job }}

  free-threaded:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: 3.14t
      - run: python run.py free-threaded
