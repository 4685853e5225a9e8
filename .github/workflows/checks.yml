name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # The tests that need LAYERPROBE_TEST_DATA or SeaweedFS skip here. tests/parity needs neither.
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        target: [lint, docs, test-fast, test]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11" # constraints.txt holds the versions for this one
          cache: pip
          cache-dependency-path: constraints.txt
      - run: make install
      - name: Keep the Hugging Face models that the tests download
        if: matrix.target == 'test'
        uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface/hub
          key: models-${{ hashFiles('constraints.txt') }}
          restore-keys: models-
      - run: make ${{ matrix.target }}
