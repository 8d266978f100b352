PYTHON ?= python3
SITE ?= examples/hello
BIN := .venv/bin

.PHONY: run test check load bench reference screenshot constraints

run: .venv/.run
	$(BIN)/sitegate serve "$(SITE)" $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

load: .venv/.dev
	$(BIN)/python -m loadtests.load $(ARGS)

bench: .venv/.dev
	$(BIN)/python -m loadtests.bench $(ARGS)

reference: .venv/.dev
	$(BIN)/python -m tests.docs.reference

screenshot: .venv/.dev
	$(BIN)/python -m tests.console.screenshot

# Pins whatever is installed, by name and version.
constraints: .venv/.dev
	$(BIN)/pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e .
	touch $@

# The pytest plugin is copied even by an editable install.
.venv/.dev: pyproject.toml constraints.txt gateway/emulator/plugin.py | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@ .venv/.run
