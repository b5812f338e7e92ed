# Each target sets up what it needs in .venv. PYTHON names the interpreter, which must be Python 3.15 or later.
PYTHON ?= python3.15
VENV ?= .venv
INSTALL = $(VENV)/bin/uv pip install --quiet --compile-bytecode --python $(VENV)/bin/python

.PHONY: demo test lint

demo: $(VENV)/has-package
	$(VENV)/bin/fiddle demo

# The demo fills the cache of compiled kernels, which each test process would otherwise compile anew.
test: $(VENV)/has-test
	$(VENV)/bin/fiddle demo > /dev/null
	$(VENV)/bin/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/has-lint
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(VENV)/bin/uv:
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check uv

$(VENV)/has-package: pyproject.toml | $(VENV)/bin/uv
	$(INSTALL) --editable .
	touch $@

$(VENV)/has-%: pyproject.toml | $(VENV)/bin/uv
	$(INSTALL) --editable '.[$*]'
	touch $@
