PYTHON ?= python3
ARGS ?=
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run test test-gpu lint install

run: $(INSTALLED)
	$(BIN)/t2rl-trainer --problem=tabmwp_tq_a --hparams=prompt_pg $(ARGS)

# One thread each, since torch's threads crawl when they share cores.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)

# Installs and downloads nothing: PYTHON must already have the dependencies and pytest.
test-gpu:
	T2RL_REQUIRE_GPU=1 $(PYTHON) -m pytest tests/cuda $(ARGS)
	$(PYTHON) -m benchmarks.gpu_speed

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(INSTALLED)

$(INSTALLED): pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
