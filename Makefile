PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-processes install peers

demo: install
	$(BIN)/cflenv demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2

# Kills real workers, and starts two Ray nodes in a network namespace (needs unshare and ip).
test-processes: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[ray]"
	$(BIN)/pytest -m processes tests/experiments

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# ByzFL's torchvision needs another torch than ours, so the peers get their own environment.
peers:
	$(PYTHON) -m venv .peers
	.peers/bin/pip install --quiet torch==2.14.1 torchvision==0.29.1 byzfl==0.0.11 mobile-env==2.1.0
	.peers/bin/pip install --quiet --no-deps byzpy==0.1.4
