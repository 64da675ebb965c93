PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test lint clean

demo: $(VENV)/.package
	$(VENV)/bin/ldangram demo

test: $(VENV)/.development
	$(VENV)/bin/pytest -q -n 2 --dist loadfile

lint: $(VENV)/.development
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

clean:
	rm -rf $(VENV) build dist *.egg-info

$(VENV)/.package: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(VENV)/.development: $(VENV)/.package
	$(VENV)/bin/pip install --quiet --editable '.[test,lint]'
	touch $@
