# Needs only Python 3.11 or newer and make. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-unit lint constraints

demo: .venv/.tensorflow
	@$(BIN)/batchwell demo

# The tests of PyTorch and JAX run if those are installed in .venv, and skip otherwise.
# Without cached bytecode, every server that the tests start would compile the source again.
test: .venv/.tensorflow .venv/.test
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(PYTEST_ARGS)

# Collecting tests/adapters would import the frameworks.
test-unit: PYTEST_ARGS += -m "not slow" --ignore=tests/adapters
test-unit: test

lint: .venv/.tensorflow .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Pins what pyproject.toml has gained. Delete constraints.txt first to move every pin forward.
# h5py stays unpinned: TensorFlow's wheels for different Python versions need different releases of
# it, and a universal resolution reads the requirements of only one wheel.
constraints: .venv/.pip
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --extra tensorflow --extra formats --group test \
		--group lint --no-emit-package h5py --universal --python-version 3.11 --no-annotate --quiet \
		--custom-compile-command "make constraints" --output-file constraints.txt

.venv/.pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("batchwell needs Python 3.11 or newer. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	@touch $@

.venv/.tensorflow: .venv/.pip pyproject.toml constraints.txt
	@echo "Installing batchwell and TensorFlow into .venv. The first time takes a few minutes."
	$(INSTALL) --editable ".[tensorflow]"
	@touch $@

.venv/.test .venv/.lint: .venv/.%: .venv/.pip pyproject.toml constraints.txt
	$(INSTALL) --editable ".[formats]" --group $*
	@touch $@
