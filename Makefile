PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# What PySC2's mock environment imports. The whole extra would put pygame over pygame-ce.
STARCRAFT := pysc2-evolved pys2clientprotocol deepdiff orderly-set dm-env dm-tree mpyq portpicker python-dotenv \
	s2protocol websocket-client

# Without compiled modules, every process that a test starts would compile PyTorch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint site

demo: .venv/.installed
	$(BIN)/whyrl demo --out out/demo
	$(BIN)/whyrl diagnose cartpole-fragile --failures 5 --out out/demo/diagnose

test: .venv/.installed-dev
	$(PYTEST) -m "not slow$(if $(THOROUGH),, and not thorough)"

test-all: .venv/.installed-dev
	$(PYTEST)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

site: .venv/.installed-dev
	$(BIN)/mkdocs build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(INSTALL) --editable ".[mujoco,box2d,atari,games,smax,edge,onnx,ray,dev]"
	$(INSTALL) --no-deps $(STARCRAFT)
	touch $@
