# Every target sets up what it needs in .venv, from Python 3.11 or newer and nothing else.
PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# For the hundred packages of development, which take pip ten times as long.
UV_INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt

INTEGRATIONS := tests/end_to_end/integrations

.PHONY: help demo test test-integrations test-all faults soak lint format bench clean

help:  ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## /{printf "  make %-17s %s\n", $$1, $$2}' Makefile

demo: .venv/.installed  ## Train on a grid of settings, and show the table of results
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/demo.sh

test: .venv/.installed-dev  ## Run the tests
	@$(BIN)/python -m compileall -q src  # Every test starts processes, whatever PYTHONDONTWRITEBYTECODE says.
	$(BIN)/pytest -n 4 --dist loadgroup -m 'not slow' $(ARGS)

test-integrations: .venv/.installed-dev .venv/.installed-integrations  ## Run the long tests, with PyTorch, batch systems and their clients, a browser, Unix accounts and faults
	$(BIN)/pytest -n 4 --dist loadfile $(INTEGRATIONS) $(ARGS)

test-all:  ## Run `make test` with the slow cases, 300 fault seeds, and every command started afresh
	HEADWAY_TEST_COLD=1 SEEDS=1-300 $(MAKE) test ARGS="-m '' $(ARGS)"

faults: .venv/.installed-dev  ## Run many seeds of the fault simulation: SEEDS=FIRST-LAST
	SEEDS=$(or $(SEEDS),1-5000) $(BIN)/pytest -n auto tests/core/test_random_events.py $(ARGS)

soak: .venv/.installed-dev  ## Kill parts of a real cluster at random under mixed work: MINUTES=10 SEED=1
	$(BIN)/python -m tests.soak $(or $(MINUTES),10) $(or $(SEED),1)

lint: .venv/.installed-dev  ## Check style, types, the direction of imports and the web page's scripts
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports
	DENO_NO_UPDATE_CHECK=1 $(BIN)/deno lint

format: .venv/.installed-dev  ## Format the code
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

bench: .venv/.installed-bench  ## Measure the figures in docs/performance.md
	$(BIN)/python -m benchmarks $(ARGS)

clean:  ## Remove all that the other targets made
	rm -rf .venv .demo dist .hypothesis .*_cache

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Headway needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP_INSTALL) -e .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP_INSTALL) uv
	$(UV_INSTALL) -e '.[dev]'
	@touch $@ .venv/.installed

.venv/.installed-bench: .venv/.installed-dev
	$(UV_INSTALL) -e '.[bench]'
	@touch $@

# Large clients have an environment of their own, as they would with a user. It is pip that installs
# them, since it takes PyTorch's CPU build where its settings offer one, and uv would fetch 3 GB.
.venv/.installed-integrations: $(INTEGRATIONS)/requirements.txt | $(BIN)/python
	$(PYTHON) -m venv .venv/integrations
	.venv/integrations/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@
