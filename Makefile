PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test test-slow test-gpu wheel lint format

$(VENV)/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable '.[dev]'
	touch $@

demo: $(VENV)/installed
	$(BIN)/rayx demo

test: $(VENV)/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile --max-worker-restart 0

# These start Rays other than rayx's own, so they get no route out and no look-up of cloud metadata.
# Those that install packages need one, and isolate any such Ray themselves.
test-slow: $(VENV)/installed
	tests/isolated.sh $(BIN)/pytest -m 'slow and not installs'
	$(BIN)/pytest -m installs

test-gpu: $(VENV)/installed
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'torch can use no GPU here'"
	$(BIN)/pytest -m gpu

# mypy and import-linter do not follow the mapping of searchers/ and trainables/ into the
# package, so they run on the installed layout.
lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/python -m pip install --quiet --no-deps --target build/site .
	cd build/site && $(BIN)/mypy --config-file $(CURDIR)/pyproject.toml --cache-dir $(CURDIR)/.mypy_cache rayx
	cd build/site && $(BIN)/lint-imports --config $(CURDIR)/pyproject.toml --no-cache

# The wheel, installed by itself and used from outside the checkout.
wheel: $(VENV)/installed
	rm -rf build dist
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .
	site=$$(mktemp -d) && $(BIN)/python -m pip install --quiet --no-deps --target $$site dist/*.whl \
		&& cd $$site && $(BIN)/python -c "import rayx; assert '$$site' in rayx.searchers.__file__; \
		[getattr(rayx, name) for name in rayx.__all__]; \
		rayx.analyze(rayx.train('mlp', 'digits', 'run', epochs=3).out, report='report.html')" \
		&& rm -rf $$site

format: $(VENV)/installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/python docs/generate.py
