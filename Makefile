PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# `make test-gpu bench-gpu RUN=python3 INSTALLED=` uses an environment that is already there.
RUN ?= $(BIN)/python
BENCH = PYTHONPATH=$(CURDIR):$$PYTHONPATH $(RUN)

.PHONY: install demo docs test test-fast lint test-gpu bench bench-gpu test-allennlp bench-allennlp \
	bench-lmprobe

install: $(INSTALLED)

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/layerprobe sweep sentence-transformers/all-MiniLM-L6-v2 --tasks demo --out runs/demo

# Writes site/index.html. A broken link or anchor, or a page that docs/index.md omits, is an error.
docs: $(INSTALLED)
	rm -rf site
	$(RUN) -m sphinx --quiet --fail-on-warning --conf-dir docs/site . site

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(RUN) -m pytest -m 'not gpu and not allennlp' --numprocesses 2 --dist loadfile

# These need no network, test data or other program. Extraction, the probes and the runner have slow
# tests of their own, and are covered here end to end by tests/parity and tests/promises.
FAST_TESTS := $(addprefix tests/, parity promises cli core datasets/user evaluation metrics pooling \
	results store test_dependencies.py test_import_cycles.py test_names.py test_registries.py)

test-fast: $(INSTALLED)
	OMP_NUM_THREADS=1 HF_HUB_OFFLINE=1 LAYERPROBE_TEST_DATA= $(RUN) -m pytest $(FAST_TESTS) \
		-m 'not gpu and not allennlp' -k 'not s3' -rfE --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Only these files, since the others import extras that a GPU's machine may lack.
test-gpu: $(INSTALLED)
	$(RUN) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch sees no CUDA GPU.")'
	$(RUN) -m pytest -m gpu $$(grep -rl mark.gpu tests --include='test_*.py')

bench: $(INSTALLED)
	$(BENCH) benchmarks/extraction.py
	$(BENCH) benchmarks/extraction.py --case unshared --keep pooled --repeats 5
	$(if $(LAYERPROBE_TEST_DATA),$(BENCH) benchmarks/extraction.py --case chat --keep pooled)
	$(BENCH) benchmarks/elmo.py
	$(BENCH) benchmarks/host.py
	$(BENCH) benchmarks/store.py
	$(BENCH) benchmarks/scale.py
	$(BENCH) benchmarks/scale.py --capped
	$(BENCH) benchmarks/large_model.py
	$(BENCH) benchmarks/probes.py
	$(BENCH) benchmarks/threads.py
	$(BENCH) benchmarks/sweep.py
	$(BENCH) benchmarks/export.py
	$(BENCH) benchmarks/search.py
	$(if $(LAYERPROBE_TEST_DATA),$(BENCH) benchmarks/mteb_layers.py)
	$(BENCH) benchmarks/estimates.py
	$(BENCH) benchmarks/full_size.py
	$(if $(LAYERPROBE_TEST_DATA),$(BENCH) benchmarks/release.py)

bench-gpu: $(INSTALLED)
	$(BENCH) benchmarks/extraction.py --device cuda --precision bf16 --keep pooled
	$(BENCH) benchmarks/extraction.py --device cuda
	$(BENCH) benchmarks/host.py --device cuda --offline
	$(BENCH) benchmarks/elmo.py --device cuda
	$(BENCH) benchmarks/probes.py --device cuda --repeats 1
	$(BENCH) benchmarks/sweep.py --device cuda
	$(BENCH) benchmarks/jobs.py --device cuda

# AllenNLP pins old versions of torch and transformers, so it goes in without its dependencies.
ALLENNLP_PIP := .venv-allennlp/bin/pip install --quiet --constraint constraints.txt \
	--constraint constraints-allennlp.txt

.venv-allennlp/.installed: pyproject.toml constraints.txt constraints-allennlp.txt
	$(PYTHON) -m venv .venv-allennlp
	$(ALLENNLP_PIP) --no-warn-conflicts --editable . hypothesis pytest \
		base58 boto3 dill google-cloud-storage lmdb more-itertools spacy
	$(ALLENNLP_PIP) --no-deps allennlp cached-path fairscale
	touch $@

test-allennlp: .venv-allennlp/.installed
	.venv-allennlp/bin/python -m pytest -m allennlp tests/encoders/test_elmo_allennlp.py

bench-allennlp: .venv-allennlp/.installed
	PYTHONPATH=$(CURDIR) .venv-allennlp/bin/python benchmarks/elmo.py $(ARGS)

.venv-lmprobe/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-lmprobe
	.venv-lmprobe/bin/pip install --quiet --constraint constraints.txt --editable . lmprobe==0.10.3
	touch $@

bench-lmprobe: .venv-lmprobe/.installed
	PYTHONPATH=$(CURDIR) .venv-lmprobe/bin/python benchmarks/truth_sweep.py $(ARGS)
