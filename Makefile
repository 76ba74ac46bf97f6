PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
TORCH_INDEX ?= --extra-index-url https://download.pytorch.org/whl/cpu

.PHONY: lab test test-slow lint benchmark

lab: $(VENV)/.app
	$(BIN)/tunerlab lab $(LAB_OPTIONS)

test: $(VENV)/.dev
	command -v chromium >/dev/null || $(BIN)/playwright install chromium
	$(BIN)/pytest -m "not slow" --numprocesses 2 --dist worksteal

test-slow: $(VENV)/.dev
	$(BIN)/pytest -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=widgets $(BIN)/lint-imports

benchmark: $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks

# PyPI's torch for Linux brings gigabytes of CUDA, so PyTorch's own CPU build is tried first.
$(VENV)/.app: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	-$(BIN)/pip install --quiet --retries 0 --no-deps $(TORCH_INDEX) torch==2.16.0
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.app
	$(BIN)/pip install --quiet --editable '.[dev,cuda,export,opencl,ray]'
	touch $@

# OpenVINO's one further dependency is its telemetry.
$(VENV)/.benchmarks: $(VENV)/.dev
	$(BIN)/pip install --quiet --editable '.[benchmarks]'
	$(BIN)/pip install --quiet --no-deps openvino
	touch $@
