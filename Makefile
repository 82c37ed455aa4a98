PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-all lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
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

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
