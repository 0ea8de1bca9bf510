PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# torch-xla has wheels only for these.
HAS_XLA := $(shell $(PYTHON) -c 'import platform, sys; \
	print("yes" * ((sys.platform, platform.machine()) == ("linux", "x86_64") and sys.version_info < (3, 14)))')
COMMA := ,
EXTRAS := dev$(if $(HAS_XLA),$(COMMA)xla)

# The tests start hundreds of processes, each of which would compile sweep again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test format clean

run: $(READY)
	$(BIN)/sweep run $(ARGS)

test: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	SWEEP_REQUIRE_XLA=$(HAS_XLA) $(BIN)/pytest --numprocesses=2 --dist=worksteal $(ARGS)

format: $(READY)
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

clean:
	rm -rf $(VENV) .mypy_cache .pytest_cache .ruff_cache dist

# pip follows the user's own settings for the package index, and compiles the bytecode that every device
# process would otherwise compile as it starts.
$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"sweep needs Python 3.11 or newer; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$(EXTRAS)]"
	touch $@
