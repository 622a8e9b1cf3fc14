.PHONY: run test bench system clean

BIN := .venv/bin

run: system $(BIN)/realm
	@sh scripts/demo "$(CURDIR)/$(BIN)/realm"

test: system $(BIN)/tox
	$(BIN)/tox run

bench: system $(BIN)/tox
	$(BIN)/tox run -q -e bench

system:
	@sh scripts/install-system-packages

$(BIN)/python:
	@sh scripts/make-venv .venv

$(BIN)/realm: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@$(BIN)/python -m compileall -q realm drivers plugins
	@touch $@

$(BIN)/tox: | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check tox

clean:
	rm -rf .venv .tox build dist *.egg-info
