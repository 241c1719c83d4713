PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo test bench

demo: .venv/installed
	$(BIN)/bucketing demo --backend numba

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4

bench: .venv/installed-dev
	$(BIN)/python -m bench cpu reading startup reducing lstm-memory cuda-counts --chart docs/speed.png

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	$(PIP) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --group dev
	$(PIP) --no-deps dgl==2.1.0
	touch $@
