PYTHON ?= python3
BIN := .venv/bin
INSTALLER := $(BIN)/pip install
SOURCES := nbs vqa_cf tests benchmarks scripts setup.py

# A torch and a torchvision that work together; the package itself does not pin them.
ifeq ($(shell uname -sm),Linux x86_64)
TORCH ?= torch==2.14.1 torchvision==0.29.1
else
TORCH ?= torch==2.9.1 torchvision==0.24.1
endif

export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test test-slow bench lint export check-export outputs setup
.PHONY: docs serve-docs check-package record-api

demo: setup
	$(BIN)/vqa-cf demo --out out/demo

# One thread each: the tests are many and small.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

test-slow: setup
	$(BIN)/pytest -m slow

# ONLY="speed loading" picks scripts, and DATA names the folder of public data sets.
bench: setup
	OMP_NUM_THREADS=1 DATA="$(DATA)" $(BIN)/python benchmarks/bench.py $(ONLY)

lint: setup
	$(BIN)/ruff check $(SOURCES)
	$(BIN)/ruff format --check $(SOURCES)
	$(BIN)/mypy

export: setup
	$(BIN)/ruff format -q nbs
	$(BIN)/nbdev-export
	$(BIN)/ruff format -q vqa_cf

# Exports into a copy, so that a check never changes the working tree.
check-export: setup
	@copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && \
	cp -R nbs pyproject.toml "$$copy" && \
	(cd "$$copy" && nbdev-export && ruff format -q vqa_cf) && \
	diff -ru -x __pycache__ -x templates -x py.typed vqa_cf "$$copy/vqa_cf" || \
	{ echo "vqa_cf/ differs from the notebooks: run 'make export'" >&2; exit 1; }

outputs: export
	TQDM_DISABLE=1 HF_HUB_DISABLE_PROGRESS_BARS=1 TRANSFORMERS_VERBOSITY=error \
	$(BIN)/nbdev-test --save --flags slow --n-workers 2
	$(BIN)/nbdev-clean

# conda-forge's Quarto only runs in its activated environment.
docs: setup
	@if command -v quarto >/dev/null; then python scripts/build_site.py $(PAGES); \
	elif command -v micromamba >/dev/null; then \
	  { test -x .quarto-env/bin/quarto || micromamba create -qy -p $(CURDIR)/.quarto-env -c conda-forge 'quarto>=1.9'; } && \
	  micromamba run -p $(CURDIR)/.quarto-env $(BIN)/python scripts/build_site.py $(PAGES); \
	else echo "Install Quarto (https://quarto.org) or micromamba first." >&2; exit 1; fi
	@echo "The site is in _docs. To read and search it: make serve-docs"

# Browsers do not let a page that is opened as a file load the search index.
serve-docs:
	$(PYTHON) -m http.server --bind 127.0.0.1 --directory _docs 8000

check-package: setup
	TORCH="$(TORCH)" scripts/check_package.sh

record-api: setup
	$(BIN)/python tests/public_api.py

setup: .venv/.installed

.venv/.installed: settings.ini setup.py pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALLER) -q $(TORCH) -e ".[dev]"
	touch $@
