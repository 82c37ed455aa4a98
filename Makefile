PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-all test-floors test-langgraph-floor lint

install: .venv/installed

.venv/installed: pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q beam_ray beam_ray/actors
	touch $@

demo: install
	$(BIN)/beam-ray demo --out demo-run

test: install
	$(BIN)/pytest

test-all: install
	$(BIN)/pytest -m 'not real_model'

# The oldest releases that pyproject.toml allows go into a folder that is searched before the environment.
.venv/floors: EXTRAS :=
.venv/langgraph-floor: EXTRAS := langchain langgraph
.venv/floors .venv/langgraph-floor: .venv/installed
	rm -rf $@
	$(BIN)/pip install --quiet --no-warn-conflicts --target $@ $$($(BIN)/python .ci/floors.py $(EXTRAS))

test-floors: .venv/floors
	PYTHONPATH=$(abspath $<) $(BIN)/pytest

test-langgraph-floor: .venv/langgraph-floor
	PYTHONPATH=$(abspath $<) $(BIN)/pytest tests/integrations/test_skipping.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
