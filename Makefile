PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test newest

demo: $(VENV)/installed
	$(BIN)/pyroset fit --guide dropout

test: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

# Installs the last commit as a new user would, with today's newest libraries, and fits the demo. Run it before a release.
newest:
	set -e; unset PYTHONPATH; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; trap 'exit 1' HUP INT TERM; \
	url=git+$$($(PYTHON) -c 'import pathlib; print(pathlib.Path.cwd().as_uri())')@$$(git rev-parse HEAD); \
	$(PYTHON) -m venv "$$folder/venv"; cd "$$folder"; \
	venv/bin/python -m pip install --quiet uv; \
	venv/bin/uv pip install --python venv --upgrade "pyroset[heic,cluster,detect,serve] @ $$url"; \
	PYROSET_CACHE="$$folder/cache" venv/bin/pyroset fit --guide dropout

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[dev]"
	touch $@ $(VENV)/installed
