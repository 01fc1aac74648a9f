PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin

# Test dependencies, installed with --no-deps because sinabs pins nir at 1.0.4.
FRAMEWORKS := 'sinabs>=3.1' 'norse>=1.1' 'nirtorch>=2.6' pbr

.PHONY: demo test lint install

demo: install
	$(BIN)/spikegate demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A strict editable install links each file, so it is repeated to include new files.
install: $(VENV)/.dependencies
	@$(BIN)/pip install -q --no-deps --no-build-isolation -e . --config-settings editable_mode=strict

$(VENV)/.dependencies: pyproject.toml .python-version
	$(if $(shell $(PYTHON) -c 'print(1)' 2>/dev/null),,$(error $(PYTHON) was not found: install it from https://www.python.org/downloads/ or with 'uv python install $(PYTHON_VERSION)', or set PYTHON=/path/to/python))
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --no-compile --upgrade 'setuptools>=77' -e '.[all,dev]'
	$(BIN)/pip install -q --no-compile --no-deps $(FRAMEWORKS)
	touch $@
