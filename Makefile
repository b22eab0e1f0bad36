PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TOOLS := .tools/node_modules/.bin

TORCHTITANS := $(addprefix .tools/torchtitan-,0.2.0 0.2.2 0.4.0 needs)
CONDA := .tools/conda
RUNNER_PYTHON := $(abspath .tools/python3.9/bin/python3)
MEGATRON := $(addprefix .tools/megatron-core-,0.16.1 0.21.0)

# Many images set this. Each test that starts Python would then compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

NEWEST_PYTHON ?= $(PYTHON)
OLDEST_PYTHON ?= python3.10
PEERS := .venv-peers

.PHONY: demo check integration compat bench fuzz out

## Render the BERT matrix to standard output.
demo: $(VENV)/.has-package
	@$(BIN)/jobmatrix render bert --nodes 1,4,16,64

## Lint, types and the quick tests that need only Python.
check: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n auto --ignore tests/integration -m "not slow"

## The slow tests, and those against Ruby, Slurm, Kubernetes, PyTorch and gitlab-ci-local.
## .ci/run lists the system packages.
integration: $(VENV)/.has-dev $(VENV)/.has-integration $(TOOLS)/gitlab-ci-local $(TORCHTITANS) $(MEGATRON) $(CONDA)/bin/kubectl $(RUNNER_PYTHON)
	$(BIN)/pytest -q -n auto --ignore tests/integration -m slow
	PYTHONPATH=. $(RUNNER_PYTHON) -m pytest -q --noconftest -p no:cacheprovider tests/run/runner/units
	RUNNER_PYTHON=$(RUNNER_PYTHON) $(BIN)/pytest -q -n auto tests/run/runner --ignore tests/run/runner/units -m "not slow"
	$(BIN)/pytest -q -n 3 --dist loadfile tests/integration

## The tests on the oldest Python with the lowest dependencies, and on the newest with the latest.
compat:
	$(OLDEST_PYTHON) -m venv --clear .venv-oldest
	sed -nE 's/^  "([a-z0-9.]+)>=([0-9.]+).*/\1==\2/p; /optional-dep/q' pyproject.toml >.venv-oldest/lowest.txt
	.venv-oldest/bin/pip install --quiet -r .venv-oldest/lowest.txt -e . pytest pytest-xdist matplotlib==3.8.0
	.venv-oldest/bin/pytest -q -n auto --ignore tests/integration
	$(NEWEST_PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/pip install --quiet -e '.[plot]' pytest pytest-xdist
	.venv-newest/bin/pytest -q -n auto --ignore tests/integration

## Time the tool beside its peers. They get their own environment, as their pins clash with ours.
bench: $(VENV)/.has-package $(TOOLS)/gitlab-ci-local $(PEERS)/bin/check-jsonschema
	$(BIN)/python -m benchmarks.performance

$(PEERS)/bin/check-jsonschema:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet check-jsonschema gcip==9.2.3 llm-analysis==0.2.2

fuzz: $(VENV)/.has-fuzz
	for reader in spec ci shell kubernetes github log record; do $(BIN)/python -m benchmarks.fuzz $$reader -max_total_time=600 || exit; done

## Render every workload into out/.
out: $(VENV)/.has-package
	for spec in matrix/catalog/data/workloads/*.yaml; do \
	  name=$$(basename $$spec .yaml); $(BIN)/jobmatrix render $$name >out/$$name.yml || exit; \
	done

$(BIN)/python:
	@$(PYTHON) -m venv $(VENV)

$(VENV)/.has-package: pyproject.toml | $(BIN)/python
	@$(BIN)/pip install --quiet --editable . >&2
	@touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@

# Only their parsers run, so they do without the data sets and GPU kernels that they depend on.
.tools/torchtitan-0.%: | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --target $@ torchtitan==0.$*

.tools/megatron-core-%: | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --target $@ megatron-core==$*

# It asks for Python 3.12, but tests/integration/trainers/ask_megatron.py runs it on 3.11 too.
.tools/megatron-core-0.21.0: | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --python-version 3.12 --ignore-requires-python \
	  --only-binary :all: --target $@ megatron-core==0.21.0

.tools/torchtitan-needs: | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --target $@ \
	  tyro==1.0.17 typeguard==4.7.0 docstring-parser==0.18.0 spmd-types==0.3.1 torch-remat==0.2.2

# Debian's kubectl is too old, and Debian has no control plane.
$(CONDA)/bin/kubectl:
	micromamba create --yes --quiet --prefix $(abspath $(CONDA)) --override-channels --channel conda-forge \
	  kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 act=0.2.87 actionlint=1.7.12

# The oldest Python that the runner supports.
$(RUNNER_PYTHON):
	micromamba create --yes --quiet --prefix $(abspath .tools/python3.9) --override-channels --channel conda-forge \
	  python=3.9 pytest

# Later versions crash on Node 20.
$(TOOLS)/gitlab-ci-local:
	npm install --silent --no-package-lock --prefix .tools gitlab-ci-local@4.65.1
