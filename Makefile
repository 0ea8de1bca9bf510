PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# torch-xla has wheels only for these.
HAS_XLA := $(shell $(PYTHON) -c 'import platform, sys; \
	print("yes" * ((sys.platform, platform.machine()) == ("linux", "x86_64") and sys.version_info < (3, 14)))')
COMMA := ,
EXTRAS := dev$(if $(HAS_XLA),$(COMMA)xla)
# DEVICES=cpu,xla installs only the extras that are named after those devices, and no tool for development.
DEVICES :=
ifneq ($(DEVICES),)
EXTRAS := $(shell $(PYTHON) -c 'import re, sys, tomllib; \
	extras = tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]; \
	print(*sorted(extras.keys() & re.split("[,: ]", sys.argv[1])), sep=",")' '$(DEVICES)')
endif
READY := $(VENV)/.ready-$(EXTRAS)
# Only the tests need the compilers.
COMPILERS := $(if $(HAS_XLA),$(VENV)/.compilers)

# The tests start hundreds of processes, each of which would compile sweep again.
unexport PYTHONDONTWRITEBYTECODE

# uv is several times as quick as pip. By default it is given pip's settings for the package index.
# UV=1 leaves it to its own settings, and UV=0 installs with pip.
INSTALLER := $(if $(UV),$(BIN)/uv,$(BIN)/python tools/uv_as_pip.py)
INSTALL := $(if $(filter 0,$(UV)),$(BIN)/python -m pip install,$(INSTALLER) pip install --python $(BIN)/python)

.PHONY: run install lint check test test-cuda format clean

run: $(READY)
	$(BIN)/sweep run $(ARGS)

install: $(READY)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

check: lint
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m "not slow" $(ARGS)

test: $(COMPILERS) lint
	SWEEP_REQUIRE_EXTRAS=$(HAS_XLA) $(BIN)/pytest --numprocesses=2 --dist=worksteal $(ARGS)
	$(if $(ARGS),,$(if $(HAS_XLA),$(MAKE) test-cuda))

# The simulated driver needs gcc, and PyTorch's build for CUDA, which Linux on x86-64 gets.
test-cuda: $(READY)
	$(BIN)/python -m tests.simulated_cuda $(BIN)/pytest --numprocesses=2 --dist=worksteal -m cuda $(ARGS)

format: $(READY)
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

clean:
	rm -rf $(VENV) .mypy_cache .pytest_cache .ruff_cache dist

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"sweep needs Python 3.11 or newer; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(INSTALL) --constraint constraints.txt --editable ".$(if $(EXTRAS),[$(EXTRAS)])"
	touch $@

$(VENV)/.compilers: $(READY)
	$(INSTALL) --constraint constraints.txt --editable ".[dev,all]"
	touch $@
