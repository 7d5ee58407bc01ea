PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
COMPILED := $(wildcard logbroker/wire/*.pyx logbroker/wire/*.pxi partition/*.pyx)

.PHONY: help run cluster test check soak fuzz interop chaos bench bytecode docs surface golden lock clean

help:
	@echo "make run      start a broker on 127.0.0.1:9092, with its data in ./data"
	@echo "make cluster  start etcd and three brokers on 127.0.0.1:9092-9094, with their data in ./data-cluster"
	@echo "make test     the quick tests; they need Python, a C compiler and etcd, which they fetch if need be"
	@echo "make check    ruff, mypy and the import rules"
	@echo "make soak     simulate a cluster under faults, for SEEDS=2000 seeds starting at FROM=0"
	@echo "make fuzz     fuzz each parser, or one TARGET, for DURATION=600 seconds; needs clang"
	@echo "make interop  the tests that need Java, Maven, Go, Node or a fresh install, and the lengthy ones"
	@echo "make chaos    cut a real cluster's network; needs root, iproute2 and nftables"
	@echo "make bench    the benchmark against Apache Kafka"
	@echo "make docs     write docs/settings.md again from the declarations"
	@echo "make surface  add the new public names to tests/surface/names.txt"
	@echo "make golden   write this version's stored data into tests/golden"
	@echo "make lock     pin the dependencies again"

run: .venv/.run
	@echo "In another terminal, try:"
	@echo "  source $(CURDIR)/$(BIN)/activate"
	@echo "  echo hello | lb produce greetings"
	@echo "  lb consume greetings"
	@exec $(BIN)/lb serve

cluster: .venv/.run
	@exec $(BIN)/python -m tests.support.cluster

JOBS ?= 3
test: bytecode
	$(BIN)/pytest --numprocesses=$(JOBS) --dist=worksteal -m "not lengthy" --ignore=tests/interop --ignore=tests/chaos

check: .venv/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy logbroker bench
	$(BIN)/lint-imports

SEEDS ?= 2000
FROM ?= 0
soak: .venv/.test
	$(BIN)/python -m tests.simulation $(FROM) $$(($(FROM) + $(SEEDS) - 1))

DURATION ?= 600
fuzz: .venv/.test .fuzz/packages
	PYTHONPATH=$(CURDIR)/.fuzz/packages $(BIN)/python -m tests.fuzz --seconds=$(DURATION) $(TARGET)

interop: bytecode
	$(BIN)/python -m tests.support.peers
	$(BIN)/pytest --numprocesses=2 --dist=loadfile tests/interop
	$(BIN)/pytest --numprocesses=$(JOBS) --dist=worksteal -m lengthy --ignore=tests/interop --ignore=tests/chaos

chaos: .venv/.test
	$(BIN)/pytest tests/chaos

bench: bytecode
	$(BIN)/python -m bench $(ARGS)

# Tests start hundreds of processes, which would each compile the package where Python is told not to cache it.
bytecode: .venv/.test
	@$(BIN)/python -m compileall -q logbroker client partition replication tools

docs: .venv/.test
	$(BIN)/python -m tests.support.reference > docs/settings.md

surface: .venv/.test
	$(BIN)/python -m tests.surface $(ARGS)

golden: .venv/.test
	$(BIN)/python -m tests.golden

LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
lock: $(BIN)/python
	$(PIP) uv
	$(LOCK) pyproject.toml requirements/test.in --output-file requirements/test.txt
	$(LOCK) pyproject.toml --constraint requirements/test.txt --output-file requirements/run.txt
	$(LOCK) requirements/build.in --output-file requirements/build.txt

clean:
	rm -rf .venv .peers .fuzz build dist *.egg-info logbroker/wire/_kernel.c logbroker/wire/*.so partition/_bulk.c partition/*.so

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml setup.py requirements/build.txt requirements/run.txt $(COMPILED) | $(BIN)/python
	$(PIP) -r requirements/build.txt -r requirements/run.txt
	$(PIP) --no-deps --no-build-isolation --editable .
	@touch $@

.venv/.test: requirements/test.txt .venv/.run
	$(PIP) -r requirements/test.txt
	@touch $@

.fuzz/packages: requirements/fuzz.txt | $(BIN)/python
	$(PIP) --upgrade --target $@ -r $<
	@touch $@
