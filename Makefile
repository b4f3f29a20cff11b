# Each target sets up what it needs in .venv: with uv when it is there, else with venv and pip.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

ifneq ($(shell command -v uv),)
CREATE := uv venv --quiet --python '>=3.11' $(VENV)
INSTALL := uv pip install --reinstall-package gpuprof-nb --quiet --compile-bytecode --python $(BIN)/python
else
CREATE := $(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'gpuprof_nb needs Python 3.11 or later: make PYTHON=python3.11')" && $(PYTHON) -m venv $(VENV)
INSTALL := $(BIN)/python -m pip install --quiet
endif

PARALLEL ?= --numprocesses 2 --dist loadfile
# tinygrad reads a variable of that name.
unexport PARALLEL
# As an install does. Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the package again.
COMPILE := -m compileall -q gpuprof_nb tests
QUICK := model store analysis importers formats/test_file.py formats/test_released.py \
	backends/opencl/test_commands.py backends/opencl/test_differential.py
NATIVE := $(wildcard gpuprof_nb/_native/*/*.[ch])

.PHONY: lab demo test test-quick test-oldest test-newest lint bench gpu-bundle device

lab: device
	$(BIN)/jupyter lab notebooks/00-tour.ipynb $(ARGS)

demo: device
	$(BIN)/python notebooks/demo.py build/tour.html

test: $(VENV)/.dev
	$(BIN)/python $(COMPILE)
	$(BIN)/python -m pytest $(PARALLEL) $(ARGS)

test-quick: $(VENV)/.dev
	$(BIN)/python -m pytest $(PARALLEL) $(addprefix tests/,$(QUICK)) $(ARGS)

test-oldest test-newest: test-%: build/%/.installed
	build/$*/bin/python $(COMPILE)
	build/$*/bin/python -m pytest $(PARALLEL) $(ARGS)

lint: $(VENV)/.dev node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	npx eslint gpuprof_nb

bench: $(VENV)/.dev device
	$(BIN)/python $(COMPILE)
	$(BIN)/python -m benchmarks $(ARGS)

gpu-bundle: $(VENV)/.dev
	$(BIN)/python -m tests.bundle.build build/gpu-bundle $(ARGS)

# Stops with the cure where there is no OpenCL device.
device: $(VENV)/.lab
	@$(BIN)/python -c "import sys, gpuprof_nb; found = gpuprof_nb.devices().query('backend == \"opencl\"'); sys.exit(None if found.available.any() else found.reason.iloc[0])"

$(BIN)/python:
	$(CREATE)

$(VENV)/.lab: pyproject.toml $(NATIVE) | $(BIN)/python
	@echo "Installing into $(VENV); the first time takes a few minutes."
	$(INSTALL) --editable '.[cpu,dask,lab]'
	@touch $@

# PyTorch and the other front ends are not in the extra: they are too large to install for the oldest and newest dependencies as well.
$(VENV)/.dev: $(VENV)/.lab $(wildcard tests/requirements-*.txt)
	$(INSTALL) --editable '.[dev]' $(addprefix --requirement ,$(filter %.txt,$^))
	@touch $@

node_modules/.installed: package.json
	npm install --no-audit --no-fund --silent
	@touch $@

# pip cannot choose the lowest versions, so these two environments always use uv.
UV := build/uv/bin/uv
USER_EXTRAS = $(shell build/uv/bin/python -c "import tomllib; \
	extras = tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']; \
	print(*(f'--extra={name}' for name in extras if name != 'dev'))")
INSTALL_HERE = $(UV) pip install --quiet --compile-bytecode --python $(@D)/bin/python

$(UV):
	$(PYTHON) -m venv build/uv
	build/uv/bin/python -m pip install --quiet uv

# The test tools come second, at their newest, and may not raise what is there.
build/oldest/.installed: pyproject.toml $(NATIVE) | $(UV)
	.ci/make-venv 3.11 $(@D)
	$(INSTALL_HERE) --resolution lowest-direct --requirements pyproject.toml $(USER_EXTRAS)
	$(UV) pip freeze --quiet --python $(@D)/bin/python > $(@D)/lowest.txt
	$(INSTALL_HERE) --constraints $(@D)/lowest.txt --editable '.[dev]'
	@touch $@

build/newest/.installed: pyproject.toml $(NATIVE) | $(UV)
	.ci/make-venv 3.13 $(@D)
	$(INSTALL_HERE) --editable . --requirements pyproject.toml --all-extras
	@touch $@
