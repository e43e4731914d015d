PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
OUT ?= demo/out
CORPUS := demo/docstrings.csv
# Quotes a path for the shell, whatever it holds.
quote = '$(subst ','\'',$(1))'

.PHONY: setup demo test test-bounds test-oldest gpu-check lint format docs bench constraints clean

setup: $(READY)

$(READY): setup.py constraints.txt $(wildcard requirements/*.txt)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

$(CORPUS): examples/docstring_corpus.py | $(READY)
	$(BIN)/python examples/docstring_corpus.py $@

# make demo [TRAIN=file] [TEST=file] [OUT=folder] [FLAGS='--nproc 2']
demo: $(READY) $(if $(TRAIN),,$(CORPUS))
	$(BIN)/gramshard run $(if $(TRAIN),$(call quote,$(TRAIN)),$(CORPUS) --test-fraction 0.1) \
		$(if $(TEST),--test $(call quote,$(TEST))) -o $(call quote,$(OUT)) \
		$(if $(filter demo/out,$(OUT)),--overwrite) $(FLAGS)

# The S3 server of the tests. Without it they skip, except in CI.
.venv/seaweedfs: | $(READY)
	if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix "$$PWD/$@" --channel conda-forge seaweedfs=4.18; fi

test: $(READY) .venv/seaweedfs
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

# The compiled loops check no bounds, except here. numba's cache does not tell the two kinds apart.
BOUNDS_TESTS := tests/text tests/inference/test_prediction_files.py tests/inference/test_serving.py \
	$(patsubst %,tests/inference/test_%_files.py,fasttext damaged_fasttext) \
	$(patsubst %,tests/pipelines/test_%.py,near_duplicates splits_and_shards vocabulary) \
	$(patsubst %,tests/trainer/test_%.py,export fasttext multi_label repeats_and_unknowns)
test-bounds: $(READY)
	rm -rf .venv/numba-bounds
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR="$$PWD/.venv/numba-bounds" OMP_NUM_THREADS=1 \
		$(BIN)/python -m pytest --numprocesses 2 $(BOUNDS_TESTS)

# Every test, on the lowest versions that setup.py allows. It downloads some gigabytes.
test-oldest: $(READY) .venv/seaweedfs
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(call quote,$(PYTHON)) .venv/oldest
	$(BIN)/uv pip compile --quiet --python .venv/oldest --resolution lowest-direct --no-deps \
		--extra bert --extra dask --extra lightning --extra serve --extra sklearn \
		setup.py --output-file .venv/oldest/lowest.txt
	$(BIN)/uv pip install --quiet --python .venv/oldest --constraint .venv/oldest/lowest.txt \
		--editable '.[dev]'
	PATH="$$PWD/.venv/seaweedfs/bin:$$PATH" OMP_NUM_THREADS=1 \
		.venv/oldest/bin/python -m pytest --numprocesses 2 --dist worksteal

# It takes the Python that has torch, and sets nothing up. PYTHON=.venv/bin/python names ours.
gpu-check:
	PYTHON=$(call quote,$(PYTHON)) bash .ci/gpu-check

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: $(READY)
	$(BIN)/python docs/generate_settings.py > docs/settings.md

# make bench TRAIN=file.tsv TEST=file.tsv [FLAGS='--rounds 1 --only epoch predict']
# make bench CORPORA='TRAIN TEST [TRAIN TEST ...]' [FLAGS='--rows 1000 25000 --only run build']
bench: $(READY)
	@test -n $(call quote,$(CORPORA)) -o -n $(call quote,$(TRAIN)) -a -n $(call quote,$(TEST)) || \
		{ echo 'Pass TRAIN= and TEST=, two files of text<TAB>label lines, or CORPORA=.' >&2; exit 2; }
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python $(if $(CORPORA),benchmarks/sizes.py $(CORPORA),\
		benchmarks/beside_peers.py $(call quote,$(TRAIN)) $(call quote,$(TEST))) $(FLAGS)

constraints: $(READY)
	{ echo '# The versions that development and CI use. `make constraints` rewrites this file.'; \
	  $(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//'; } > constraints.txt

clean:
	rm -rf .venv build dist demo *.egg-info .*_cache .hypothesis
