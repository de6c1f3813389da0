PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo install quick run-quick test lint docs gpu-check

# The package alone. A torch that is already in the environment stays.
$(VENV)/package: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

# With the development tools, and the torch that the tests are pinned to.
$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $(VENV)/package $(VENV)/testable $@

demo: $(VENV)/package
	$(BIN)/oml-run quickstart
	$(BIN)/oml-analyze results/ --study quickstart

install: $(VENV)/installed

QUICK = tests/learning tests/spec tests/release tests/running/test_planning.py \
	$(addprefix tests/own_code/test_,ids.py numbers.py)

# Two processes with a thread for each core would get in each other's way.
run-quick test: export OMP_NUM_THREADS = 1

quick: install run-quick

# In whichever environment BIN names.
run-quick:
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadscope --maxfail 20 $(QUICK) $(MORE)

test: install
	$(BIN)/pytest --numprocesses 3 --dist loadscope --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site. A broken link fails the build.
docs: install
	rm -rf site && mkdir -p site/pages
	cp -R README.md CHANGELOG.md docs examples slurm site/pages
	$(BIN)/mkdocs build

# Without the pin on torch, so that the environment's own build is the one that is checked.
$(VENV)/testable: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $(VENV)/package $@

DEVICE ?= cuda
gpu-check: $(VENV)/testable
	$(BIN)/python benchmarks/gpu_check.py --device $(DEVICE)
