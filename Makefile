PYTHON ?= python3
BIN := .venv/bin
DEMO := outputs/demo

.PHONY: install test lint demo

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[quality,sleap,dev]"
	touch $@

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

demo: install
	$(BIN)/posekit predict examples/faces/photos --support examples/faces/labels.json \
		--out $(DEMO)/faces.json --overlay $(DEMO) \
		--report $(DEMO)/review.html --overwrite
	$(BIN)/posekit generate --pose examples/figures/pose.json \
		--prompt "three people on sand" --person-prompt "a person in a red shirt" \
		--person-prompt "a person in a blue shirt" \
		--person-prompt "a person in a yellow shirt" \
		--base examples/figures/base --controlnet examples/figures/controlnet \
		--scheduler ddim --steps 10 --guidance 3 --side-by-side --out $(DEMO)/figures.png
