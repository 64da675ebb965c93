PYTHON ?= python3
VENV ?= .venv

INSTALL = $(VENV)/bin/uv pip install --quiet --python $(VENV)/bin/python
# The tests start hundreds of processes, and each would compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE
# The tests' workers keep the cores busy, and BLAS's threads would spin as they wait for one.
export OPENBLAS_NUM_THREADS = 1

NEWEST_PYTHON ?= python3.14
# For use while editing: the model, from its counts to its scores.
QUICK_TESTS = tests/numeric tests/store tests/ngrams tests/lda tests/methods tests/classes tests/scoring
VERSION_TESTS = tests/jit tests/numeric tests/store tests/text tests/ngrams tests/release tests/arpa tests/scoring

.PHONY: demo compile test quick lint oldest newest clean

demo: $(VENV)/.package
	$(VENV)/bin/ldangram demo

compile: $(VENV)/.package
	$(VENV)/bin/ldangram compile

# Many tests wait for a process or the disk, so three workers keep two cores busy.
test: $(VENV)/.development
	$(VENV)/bin/pytest -q -n 3 --dist loadfile

quick: $(VENV)/.development
	$(VENV)/bin/pytest -q -x -n 2 --dist loadfile $(QUICK_TESTS)

lint: $(VENV)/.development
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

# The declared minimum of every dependency, on the oldest Python that we support.
oldest: $(VENV)/.development
	$(PYTHON) -m venv --clear $(VENV)-$@
	$(VENV)/bin/python tools/minimum_versions.py > $(VENV)-$@/minimums.txt
	$(VENV)-$@/bin/pip install --quiet --constraint $(VENV)-$@/minimums.txt --editable '.[test]'
	$(VENV)-$@/bin/ldangram demo
	$(VENV)-$@/bin/pytest -q -n 2 --dist loadfile $(VERSION_TESTS) tests/engine/test_cluster.py

newest:
	$(NEWEST_PYTHON) -m venv --clear $(VENV)-$@
	$(VENV)-$@/bin/pip install --quiet --editable '.[test]'
	$(VENV)-$@/bin/ldangram demo
	$(VENV)-$@/bin/pytest -q -n 2 --dist loadfile $(VERSION_TESTS)

clean:
	rm -rf $(VENV) $(VENV)-* build dist *.egg-info

$(VENV)/.package: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet uv
	$(INSTALL) --editable .
	touch $@

$(VENV)/.development: $(VENV)/.package
	$(INSTALL) --editable '.[test,lint]'
	$(INSTALL) --no-deps pyctcdecode==0.5.0  # It pins numpy below 2 needlessly.
	touch $@
