PYTHON ?= python3
BIN := .venv/bin
# Tracing graphs takes one core, so two test processes with a thread each beat one with two.
PYTEST := OMP_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 TF_FLAG_GRAPH_BUILDING_OPTIMIZATION=true \
	$(BIN)/pytest -q -n 2 --dist loadgroup --no-loadscope-reorder
# Without its bytecode, each new process takes some 15 s longer to import TensorFlow.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test thorough retrained lint browser

demo: .venv/installed
	$(BIN)/skincaption demo --out demo

quick: lint
	$(PYTEST) -m "not slow"

test: lint browser
	$(PYTEST) -m "not thorough" --durations 15

thorough: browser
	$(PYTEST) -m thorough --durations 15

# The tests of the two stored models, on ones that are trained afresh.
retrained: browser
	$(PYTEST) -m "learnt and not thorough" --retrain

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The pages are tested in Chromium: the system's if there is one, Debian's if we may install it, else Playwright's.
browser: .venv/tools
	command -v chromium || (test -w /var/lib/apt && apt-get -qq update && apt-get -qq install chromium >/dev/null) \
		|| $(BIN)/playwright install chromium

.venv/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable .
	$(BIN)/python -c "import skincaption.study.describe, skincaption.models" 2>/dev/null # compiles what the first run would wait for
	touch $@

.venv/tools: .venv/installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[test]"
	touch $@
