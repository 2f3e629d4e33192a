PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/has-product
	$(BIN)/reranker demo

test: .venv/has-tools
	$(BIN)/pytest $(ARGS)

lint: .venv/has-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/has-tools
	$(BIN)/python -m benchmarks $(ARGS)

.venv/has-pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'pip>=25.1'
	@touch $@

.venv/has-product: .venv/has-pip pyproject.toml
	$(BIN)/pip install --quiet --editable '.[local]'
	@touch $@

.venv/has-tools: .venv/has-pip pyproject.toml
	$(BIN)/pip install --quiet --editable '.[local,models,plots,aws]' --group test --group lint
	@touch $@
