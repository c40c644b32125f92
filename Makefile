PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-install test-cluster test-terraform lint docs benchmarks-install

demo: .venv/installed
	$(BIN)/pnn demo groceries

test: .venv/installed
	$(BIN)/pytest -m 'not slow'

# Whole fits with text and image encoders, BART, and the paper's experiment.
test-slow: .venv/installed
	$(BIN)/pytest -m slow

# Installs a wheel in a clean environment, and runs the commands of the README and the tutorial there.
# It also runs the examples in the docstrings.
test-install: .venv/installed
	$(BIN)/pytest tests/install

# In namespaces of their own, where nothing can leave loopback. It needs Linux, iproute2 and strace.
test-cluster: .venv/installed .venv/seaweedfs
	PATH="$(CURDIR)/.venv/seaweedfs/bin:$$PATH" unshare --net --mount $$([ $$(id -u) = 0 ] || echo --map-root-user) \
		sh -c 'ip link set lo up && $(BIN)/pytest tests/cluster'

test-terraform: export TF_DATA_DIR = $(CURDIR)/.venv/tofu/data
test-terraform: .venv/tofu
	.venv/tofu/bin/tofu -chdir=infra/terraform init -plugin-dir="$(CURDIR)/.venv/tofu/plugins"
	for check in "fmt -check" validate test; do .venv/tofu/bin/tofu -chdir=infra/terraform $$check || exit; done
	rm infra/terraform/.terraform.lock.hcl

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/generate_spec.py > docs/spec.md
	$(BIN)/python docs/generate_keywords.py > pnn_dist/api/keywords.py

benchmarks-install: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[benchmarks]'

.venv/seaweedfs: | .venv/installed
	command -v weed || micromamba create --quiet --yes --prefix "$(CURDIR)/$@" --channel conda-forge seaweedfs

.venv/tofu: | .venv/installed
	micromamba create --quiet --yes --prefix "$(CURDIR)/$@" --channel conda-forge opentofu terraform-provider-aws

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
