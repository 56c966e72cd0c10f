PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
HARNESSES = $(CURDIR)/build/harnesses

.PHONY: demo test test-harnesses lint calibrate bench

demo: $(VENV)/.installed
	$(BIN)/heldout demo

# Many tests start a process, which would compile the source anew if Python may not cache it.
test: $(VENV)/.installed-test
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n auto -q -rs

# The recipes of examples/run against the real harnesses, with mock models. Needs Node 22.22 or later.
test-harnesses: $(VENV)/.installed-test $(HARNESSES)/.installed
	HELDOUT_HARNESSES=$(HARNESSES)/bin:$(HARNESSES)/node_modules/.bin \
		$(BIN)/pytest -q tests/runner/test_harnesses.py

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

calibrate: $(VENV)/.installed
	$(BIN)/python -m benchmarks.calibration

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks.speed

$(HARNESSES)/.installed:
	$(PYTHON) -m venv $(HARNESSES)
	$(HARNESSES)/bin/pip install --quiet inspect-ai==0.3.299 lm-eval==0.4.13 pytest
	npm install --prefix $(HARNESSES) --ignore-scripts --no-audit --no-fund promptfoo@0.126.0
	touch $@

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
