PYTHON ?= python3
DATA ?= datasets/insulators
RUNS ?= runs/model
BUNDLE ?= src/insulens/bundled
START ?= bundled
MINUTES ?= 90

# uv and Chromium are installed into .tools/bin unless they are on PATH.
UV := $(or $(shell command -v uv),.tools/bin/uv)
export PATH := $(CURDIR)/.tools/bin:$(PATH)
# Every subprocess of the tests would compile src again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint check-install browser model

demo: .venv/base
	.venv/bin/insulens demo --out demo-report

test: .venv/test browser
	.venv/bin/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

lint: .venv/test
	"$(UV)" lock --check
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

check-install: | $(UV)
	scripts/check-install

browser: .venv/test
	scripts/install-browser

# Rebuilds the bundled model from the benchmark in DATA; docs/model.md describes both.
model: .venv/test
	.venv/bin/python scripts/relabel.py "$(DATA)" --out "$(RUNS)/data" --model "$(START)"
	.venv/bin/insulens train "$(RUNS)/data" --out "$(RUNS)/run" --start "$(START)" \
		--minutes $(MINUTES) --set batch=16 --set nominal_batch=16 --set rate=0.002 \
		--set "views.balance={breakage: 2, flashover: 1.3, string_drop: 0.9}"
	.venv/bin/python scripts/bundle.py "$(DATA)" "$(START)" "$(RUNS)/run" --out "$(BUNDLE)" \
		$(if $(HEALTHY),--healthy "$(HEALTHY)")

# pyenv's python3 fails in this directory if the version in .python-version is not installed.
.tools/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.tools/uv"
	.tools/uv/bin/pip install --quiet 'uv>=0.14'
	mkdir -p .tools/bin
	ln -sf ../uv/bin/uv $@

.venv/base: pyproject.toml uv.lock .python-version | $(UV)
	"$(UV)" sync --frozen --inexact --no-dev
	touch $@

.venv/test: pyproject.toml uv.lock .python-version | $(UV)
	"$(UV)" sync --frozen --inexact --all-extras
	touch $@
