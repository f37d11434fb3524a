PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

# Ray and SeaweedFS run in a network that has only loopback, and every process there ends with the command.
ISOLATED := PATH="$(CURDIR)/.venv/seaweedfs/bin:$$PATH" unshare $(if $(filter 0,$(shell id -u)),,--map-root-user) \
	--net --pid --kill-child --mount-proc sh -c 'ip link set lo up && "$$@"' -

.PHONY: demo test test-cluster bench

demo: .venv/base
	$(BIN)/pipeline build
	$(BIN)/python examples/train_beatmaps.py

test: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2

test-cluster: .venv/with-test .venv/seaweedfs
	$(ISOLATED) $(BIN)/pytest tests/cluster $(if $(ONLY),-k "$(ONLY)")

bench: .venv/with-bench .venv/seaweedfs
	@# LitData brings a torchvision that it doesn't use here, and that a CPU build of torch can't import.
	@$(BIN)/pip uninstall --quiet --quiet --yes torchvision
	$(ISOLATED) $(BIN)/python -m benchmarks $(ONLY)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/seaweedfs: | $(BIN)/pip
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --override-channels --channel conda-forge seaweedfs=4.18

.venv/base: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/with-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[$*]'
	touch $@
