PYTHON ?= python3
BIN := .venv/bin
GPU_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))

.PHONY: setup study test test-cluster test-gpu lint

setup: .venv/.installed

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable ".[dev]"
	touch $@

study: setup
	$(BIN)/python studies/sensitivity.py

test: setup
	$(BIN)/python -m pytest tests/unit --numprocesses 2 --dist worksteal

test-cluster: setup
	$(BIN)/python -m pytest tests/integration --numprocesses 2 --dist loadgroup

# It installs nothing, since GPU nodes often have an environment of their own and no network.
test-gpu:
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(GPU_PYTHON) benchmarks/gpu_check.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
