PYTHON ?= python3
JOBS ?= 4

BIN := .venv/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: help demo install lint test

help:
	@echo "make demo     set up and run the demo; needs only Python 3.11 or newer"
	@echo "make install  create .venv with every extra"
	@echo "make lint     check style, types and the direction of imports"
	@echo "make test     set up everything, Kafka and Postgres included, and run every test"

demo: .venv/base-installed
	$(BIN)/bandit-worker demo

install: .venv/extras-installed

lint: install
	$(BIN)/ruff check . scripts/services
	$(BIN)/ruff format --check . scripts/services
	$(BIN)/mypy worker migrations scripts/local_services scripts/schemas.py scripts/services
	$(BIN)/lint-imports

# More jobs than cores is right: most integration tests wait rather than compute.
# They start hundreds of processes, which would each compile the source where Python keeps no bytecode.
test: install
	$(BIN)/python -m compileall -q worker migrations
	$(BIN)/python scripts/services install
	$(BIN)/python scripts/services up >/dev/null
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(JOBS) --dist worksteal

.venv/base-installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing bandit-worker into .venv"
	@$(PIP_INSTALL) --editable .
	@touch $@

.venv/extras-installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing bandit-worker and every extra into .venv"
	@$(PIP_INSTALL) --editable '.[avro,protobuf,msk,serve,plots,recommenders,listwise,dev]'
	@touch .venv/base-installed $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "bandit-worker needs Python 3.11 or newer, and $(PYTHON) is not." \
			"Name another: make $(MAKECMDGOALS) PYTHON=python3.13" >&2; exit 1; }
	$(PYTHON) -m venv .venv
