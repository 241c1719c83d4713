PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet

GPU_PYTHON ?= 3.12

.PHONY: demo test packages bench wheels

demo: .venv/installed
	$(BIN)/bucketing demo --backend numba

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4

packages: .venv/installed-dev
	$(BIN)/python ci/packages

bench: .venv/installed-dev
	$(BIN)/python -m bench cpu reading startup commands reducing reducers lstm-memory \
		computation distributed scaling cuda-counts --chart docs/speed.png

# What ci/gpu adds to a machine that has CuPy, torch, JAX, PyG and numba-cuda, but no network.
wheels: .venv/installed
	rm -rf .whl
	$(BIN)/python -m pip download --quiet --no-deps --only-binary=:all: --dest .whl \
		--python-version $(GPU_PYTHON) --platform manylinux_2_28_x86_64 'numpy<2.5' array-api-compat

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	$(PIP) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --group dev
	$(PIP) --no-deps dgl==2.1.0
	touch $@
