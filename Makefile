# Each target sets up what it needs in .venv: with uv when it is there, else with venv and pip.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

ifneq ($(shell command -v uv),)
CREATE := uv venv --quiet --python '>=3.11' $(VENV)
INSTALL := uv pip install --quiet --compile-bytecode --python $(BIN)/python
else
CREATE := $(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'gpuprof_nb needs Python 3.11 or later: make PYTHON=python3.11')" && $(PYTHON) -m venv $(VENV)
INSTALL := $(BIN)/python -m pip install --quiet
endif

.PHONY: lab demo test lint bench device

lab: device
	$(BIN)/jupyter lab notebooks/00-tour.ipynb $(ARGS)

demo: device
	$(BIN)/python notebooks/demo.py build/tour.html

test: $(VENV)/.dev
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/.dev node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	npx eslint gpuprof_nb

bench: $(VENV)/.dev device
	$(BIN)/python -m benchmarks $(ARGS)

# Stops with the cure where there is no OpenCL device.
device: $(VENV)/.lab
	@$(BIN)/python -c "import sys, gpuprof_nb; found = gpuprof_nb.devices().query('backend == \"opencl\"'); sys.exit(None if found.available.any() else found.reason.iloc[0])"

$(BIN)/python:
	$(CREATE)

$(VENV)/.lab: pyproject.toml | $(BIN)/python
	@echo "Installing into $(VENV); the first time takes a few minutes."
	$(INSTALL) --editable '.[cpu,lab]'
	@touch $@

$(VENV)/.dev: $(VENV)/.lab
	$(INSTALL) --editable '.[dev]'
	@touch $@

node_modules/.installed: package.json
	npm install --no-audit --no-fund --silent
	@touch $@
