.PHONY: run test test-slow lint test-conda test-all test-live live-tools bench system clean

BIN := .venv/bin
# As root, somewhere that the ordinary user of the rootless tests can read too.
CACHE := $(if $(filter 0,$(shell id -u)),/var/cache,$(or $(XDG_CACHE_HOME),$(HOME)/.cache))
export REALM_LIVE_TOOLS ?= $(CACHE)/realm-live-tools

run: system $(BIN)/realm
	@sh scripts/demo "$(CURDIR)/$(BIN)/realm"

# The tests wait a good deal, so one worker more than there are cores is fastest.
PYTEST = $(BIN)/pytest -n $$(($$(nproc) + 1)) tests --ignore=tests/live --ignore=tests/install

test: lint system
	$(PYTEST) -m "not slow"

test-slow: system $(BIN)/pytest
	$(PYTEST) -m slow

lint: $(BIN)/pytest
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# conda's Python is built for an old C library, and lacks several of the system calls in `os`.
test-conda: .conda/bin/python
	$(MAKE) test test-slow BIN=.conda/bin

# The built wheel on fakes, an ordinary user, and installs from a wheel and from git.
test-all: system $(BIN)/tox
	$(BIN)/tox run

live-tools: system $(BIN)/realm
	sh scripts/install-live-tools "$(REALM_LIVE_TOOLS)" $(BIN)/realm

test-live: live-tools $(BIN)/tox
	$(BIN)/tox run -m live

# For some parts only: make bench PARTS="peers network"
bench: live-tools $(BIN)/tox $(REALM_LIVE_TOOLS)/peers/bin/python
	@for peer in restic socat rg:ripgrep; do \
	    command -v $${peer%:*} >/dev/null || sh scripts/install-system-packages $${peer#*:}; done
	$(BIN)/tox run -q -e bench -- $(PARTS)

# These two peers have no build for Python 3.15.
$(REALM_LIVE_TOOLS)/peers/bin/python:
	micromamba create --quiet --yes --prefix "$(REALM_LIVE_TOOLS)/peers" --override-channels \
	    -c conda-forge python=3.14 pip
	"$@" -m pip install --quiet nono-py sandlock

system:
	@sh scripts/install-system-packages

.venv/bin/python:
	@sh scripts/make-venv .venv

.conda/bin/python:
	@command -v micromamba >/dev/null || { echo "Install micromamba first." >&2; exit 1; }
	micromamba create --quiet --yes --prefix "$(CURDIR)/.conda" --override-channels -c conda-forge \
	    python=3.15 pip

$(BIN)/realm: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@$(BIN)/python -m compileall -q realm drivers plugins
	@touch $@

$(BIN)/pytest: $(BIN)/realm
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[test,lint]'
	@touch $@

$(BIN)/tox: | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check tox

clean:
	rm -rf .venv .conda .tox build dist *.egg-info
