PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
PYTEST := pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal
VERSIONS := ci/versions.txt

GPU_PYTHON ?= 3.12

.PHONY: demo test format test-oldest versions reference packages bench wheels

demo: .venv/installed
	$(BIN)/bucketing demo --backend numba

# With several workers, torch's idle threads would spin on the cores that others need.
test test-oldest: export OMP_WAIT_POLICY = passive
# Keeping freed memory spares page faults, and Inductor need not try out the compiler's vectors.
test test-oldest: export MALLOC_TOP_PAD_ = 67108864
test test-oldest: export TORCHINDUCTOR_VEC_ISA_OK = 1

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/$(PYTEST)

format: .venv/installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/$(PYTEST)

# Records the versions in .venv. CUDA's libraries are left to torch, whose GPU builds pin their own.
versions:
	$(BIN)/python -m pip freeze --exclude-editable \
		| sed -E -e '/^(cuda-bindings|cuda-toolkit|nvidia-|triton)/d' -e 's/\+.*//' > $(VERSIONS)

reference: .venv/installed-dev
	$(BIN)/python ci/reference > docs/reference.md

packages: .venv/installed-dev
	$(BIN)/python ci/packages

bench: .venv/installed-dev
	$(BIN)/python -m bench layers compiled-layers aggregating messages first-calls shapes \
		interfaces cpu building reducing lstm-memory reading layouts startup commands computation distributed scaling \
		$(if $(BUCKETING_DATA),models) \
		--chart docs/speed.png --tables docs/tables.md

# What ci/gpu adds to a machine that has CuPy, torch, JAX, PyG and numba-cuda, but no network.
wheels: .venv/installed
	rm -rf .whl
	$(BIN)/python -m pip download --quiet --no-deps --only-binary=:all: --dest .whl \
		--python-version $(GPU_PYTHON) --platform manylinux_2_28_x86_64 'numpy<2.5' array-api-compat

.venv/installed: pyproject.toml $(VERSIONS)
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	$(PIP) --constraint $(VERSIONS) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --constraint $(VERSIONS) --group dev
	$(PIP) --constraint $(VERSIONS) --no-deps dgl
	touch $@

.venv-oldest/installed: pyproject.toml ci/oldest
	$(PYTHON) -m venv --clear .venv-oldest
	.venv-oldest/bin/python ci/oldest > .venv-oldest/versions.txt
	.venv-oldest/bin/python -m pip install --quiet 'pip>=25.1'
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/versions.txt --editable . --group dev
	.venv-oldest/bin/pip install --quiet --constraint $(VERSIONS) --no-deps dgl
	touch $@
