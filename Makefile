PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-cluster lint docs benchmarks-install

demo: .venv/installed
	$(BIN)/pnn demo groceries

test: .venv/installed
	$(BIN)/pytest

# In namespaces of their own, where nothing can leave loopback. It needs Linux, iproute2 and strace.
test-cluster: .venv/installed .venv/seaweedfs
	PATH="$(CURDIR)/.venv/seaweedfs/bin:$$PATH" unshare --net --mount $$([ $$(id -u) = 0 ] || echo --map-root-user) \
		sh -c 'ip link set lo up && $(BIN)/pytest tests/cluster'

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/generate_spec.py > docs/spec.md

benchmarks-install: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[benchmarks]'

.venv/seaweedfs: | .venv/installed
	command -v weed || micromamba create --quiet --yes --prefix "$(CURDIR)/$@" --channel conda-forge seaweedfs

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
