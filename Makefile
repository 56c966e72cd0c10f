PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint calibrate bench

demo: $(VENV)/.installed
	$(BIN)/heldout demo

test: $(VENV)/.installed-test
	$(BIN)/pytest -n auto -q -rs

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

calibrate: $(VENV)/.installed
	$(BIN)/python -m benchmarks.calibration

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks.speed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
