# Turn these on with `make install && .venv/bin/pre-commit install`. They are the checks of
# `make lint`, and use the tools in .venv so that constraints.txt alone sets their versions.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, markdown]
        require_serial: true
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^(layerprobe|benchmarks|tests/support)/.*\.py$|^pyproject\.toml$
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports
        language: system
        files: ^layerprobe/.*\.py$|^pyproject\.toml$
        pass_filenames: false
