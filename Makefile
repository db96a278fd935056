PYTHON ?= python3
DEMO := .venv-demo
DEV := .venv
TOOLS := .venv-tools
TOOL_TESTS := tests/integrations/test_deepeval.py tests/integrations/test_inspect.py

.PHONY: demo test lint benchmarks

demo: $(DEMO)/.ready
	$(DEMO)/bin/affectscope audit examples/support-chats.jsonl -o report.html

# One thread each, since torch slows badly when its threads compete for cores.
test: lint $(TOOLS)/.ready
	OMP_NUM_THREADS=1 $(DEV)/bin/pytest -n 2 --dist loadfile $(TOOL_TESTS:%=--ignore=%)
	OMP_NUM_THREADS=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(TOOLS)/bin/pytest $(TOOL_TESTS)

lint: $(DEV)/.ready
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

# DATA is the folder of public data that recipes/README.md describes.
benchmarks: $(DEV)/.ready
	for name in flags judge teach corrections valence language rules classifier speed main_job lens probes dialogue gate fairness drift scale frames; do \
		$(DEV)/bin/python -m benchmarks.$$name $(DATA) || exit; done
	$(DEV)/bin/python -m benchmarks.against $(DATA) ef7d04a
	$(DEV)/bin/python -m benchmarks.probes $(DATA) risks
	$(DEV)/bin/python -m benchmarks.steering
	$(DEV)/bin/python -m benchmarks.early_warning
	$(DEV)/bin/python -m benchmarks.server
	$(DEV)/bin/python -m benchmarks.remediation
	$(DEV)/bin/python -m benchmarks.store 1000000

# The demo gets what a user gets: the base install, with the versions that pip picks today.
$(DEMO)/.ready: pyproject.toml $(shell find src -type f -not -name '*.pyc')
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/pip install --quiet --disable-pip-version-check .
	touch $@

$(DEV)/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(DEV)
	$(DEV)/bin/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[models,server,postgres,ray,dev]"
	touch $@

$(TOOLS)/.ready: pyproject.toml tests/integrations/requirements.txt
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet --disable-pip-version-check --no-compile -r tests/integrations/requirements.txt -e .
	touch $@
