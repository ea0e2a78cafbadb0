PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# Tests and benchmarks start many processes, and each would otherwise recompile the source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint check-install install-gssapi bench chaos fuzz

demo: .venv/demo-installed
	@$(BIN)/streamminer demo

test: lint
	$(BIN)/streamminer compile
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install: .venv/dev-installed
	$(BIN)/python -m tests.deploy.check_install

# For the Kerberos test. On Linux it needs a C compiler and the Kerberos headers.
install-gssapi: .venv/dev-installed
	$(INSTALL) gssapi

bench: .venv/dev-installed
	$(BIN)/python -m benchmarks

chaos: .venv/dev-installed
	$(BIN)/streamminer compile
	$(BIN)/python -m tests.chaos --kills 200

fuzz: .venv/dev-installed
	$(INSTALL) atheris==3.0.0
	$(BIN)/python -m tests.fuzz --seconds 600

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "streamminer needs Python 3.15 or newer. Name one, as in: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv

.venv/demo-installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing streamminer into .venv ..."
	@$(INSTALL) -e '.[demo]'
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt requirements-dev.txt | $(BIN)/python
	$(INSTALL) -e '.[all]' -r requirements-dev.txt
	@touch $@ .venv/demo-installed
