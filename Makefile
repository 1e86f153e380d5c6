PYTHON ?= python3
UV ?= uv
BIN := .venv/bin
FLOORS := build/floors
DEVICE ?= cuda
DEMO := outputs/demo

.PHONY: install test lint floors gpu weights demo

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[quality,sleap,test,dev]"
	touch $@

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The tests, on the oldest version of each dependency that pyproject.toml allows.
# Those versions have no wheels for the newest Pythons.
floors:
	$(UV) venv --clear --python 3.11 $(FLOORS)
	$(UV) pip install --python $(FLOORS) --resolution lowest-direct \
		--editable ".[quality,sleap,test]"
	OMP_NUM_THREADS=1 $(FLOORS)/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The CUDA tests, doctor and every benchmark. DEVICE=cpu tries it at small sizes.
gpu: install
	$(BIN)/python benchmarks/gpu.py --device $(DEVICE)

# The default model's weights, from the two label files that docs/model-card.md lists.
weights: install
	$(BIN)/python benchmarks/keypoints_weights.py $(TRAIN) $(MORE)

demo: install
	$(BIN)/posekit predict examples/faces/photos --support examples/faces/labels.json \
		--out $(DEMO)/faces.json --overlay $(DEMO) \
		--report $(DEMO)/review.html --overwrite
	$(BIN)/posekit generate --pose examples/figures/pose.json \
		--prompt "three people on sand" --person-prompt "a person in a red shirt" \
		--person-prompt "a person in a blue shirt" \
		--person-prompt "a person in a yellow shirt" \
		--base examples/figures/base --side-by-side \
		--out $(DEMO)/figures.png --overwrite
