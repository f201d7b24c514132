# Every target first builds the environment, once. To use an existing one: make test VENV=path/to/venv
VENV ?= .venv
PYTHON ?= python3
BIN := $(abspath $(VENV))/bin
INSTALLED := $(VENV)/.cyclecot-installed

.PHONY: train test lint wheel-check transformers-check gpu-check setup

train: setup
	"$(BIN)/python" trainer/run.py $(ARGS)

test: setup
	OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest --numprocesses logical --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

# mypy and import-linter need the package's folder to be named like the package, whatever the checkout is called.
lint: setup
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	link=$$(mktemp -d) && trap 'rm -rf "$$link"' EXIT && ln -s "$(CURDIR)" "$$link/cyclecot" && cd "$$link" && \
		"$(BIN)/lint-imports" --config cyclecot/pyproject.toml --no-cache && \
		"$(BIN)/mypy" --config-file cyclecot/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" cyclecot/*.py cyclecot/model cyclecot/trainer

wheel-check: setup
	"$(BIN)/python" tests/publishing/wheel_check.py

transformers-check: setup
	"$(BIN)/python" tests/publishing/transformers_check.py

# Needs no network once the environment is built. Without a GPU: make gpu-check SHAPES=small
SHAPES ?= llama qwen
gpu-check: setup
	HF_HUB_OFFLINE=1 "$(BIN)/python" -m pytest tests/devices/test_on_device.py
	for shapes in $(SHAPES); do \
		HF_HUB_OFFLINE=1 "$(BIN)/cyclecot" bench --shapes $$shapes --dtype bfloat16 --dataset word_problems \
			--steps 8 --questions 32 --batch_sizes 32 --max_new_tokens 32 --parts training evaluation || exit; \
	done

setup: $(INSTALLED)

# torch goes in first and at the tested version, unless the environment already has one.
# pip would compile on one core. Some packages hold files for other Pythons, which cannot be compiled.
$(INSTALLED): pyproject.toml
	test -x "$(BIN)/python" || $(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip show --quiet torch 2>/dev/null || "$(BIN)/python" -m pip install --no-compile torch==2.13.0
	"$(BIN)/python" -m pip install --no-compile -e ".[dev]"
	"$(BIN)/python" -m compileall -qq -j 0 -x '/(tests?|benchmarks)/' "$(VENV)/lib" || true
	touch "$@"
