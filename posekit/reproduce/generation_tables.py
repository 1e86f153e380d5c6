"""Results on generated images in the layout of ControlPose's Table S1."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from posekit.metrics.results import GenerationFigures, GenerationResult
from posekit.reproduce.papers import GENERATION_TABLE, mark_published, published_rows
from posekit.reproduce.render import Cell, Table, figure

# Each metric's heading and scale.
COLUMNS = {
    "ap": ("AP", 1),
    "cap": ("CAP", 1),
    "pce": ("PCE", 1),
    "fid": ("FID", 1),
    "kid": ("KID x 100", 100),
    "clip": ("CLIP", 1),
}
_VIEWS = ("front", "side", "back")
_MEASURING = ("detector", "estimator", "clip", "inception", "min_score")
_PAPER_NOTES = (
    "Rows marked as published are those of Table S1 in ControlPose's supplement, on "
    "its own frames of UBC Fashion. posekit did not measure them.",
    "They cannot be compared directly with posekit's rows, because the protocols "
    "differ. AP and PCE come from another estimator, and the code of earlier papers "
    "has errors that lower CAP and change FID and KID.",
)


def generation_tables(results: Sequence[GenerationResult], paper: bool) -> list[Table]:
    """A table for each dataset. With no results, just the published rows."""
    groups = defaultdict(list)
    for result in {r.model_dump_json(): r for r in results}.values():
        groups[result.data or "data that the results do not name"].append(result)
    tables = [_table(data, own, paper) for data, own in groups.items()]
    return tables or [_table("UBC Fashion", [], paper)]


def _table(data: str, results: list[GenerationResult], paper: bool) -> Table:
    uses = Counter(result.model for result in results)
    named = {
        r.model if uses[r.model] == 1 else f"{r.model} in {r.file}": r for r in results
    }
    published = published_rows(GENERATION_TABLE) if paper else []
    rows: list[list[Cell]] = []
    for view in dict.fromkeys([*_VIEWS, *(v for r in results for v in r.by_view)]):
        label = view.capitalize()
        own = ((n, r.by_view[view]) for n, r in named.items() if view in r.by_view)
        rows += [[label, name, *_figures(figures)] for name, figures in own]
        rows += [
            [label, mark_published(method), *map(figure, values)]
            for its_view, method, *values in published
            if its_view == view
        ]
    rows += [["All", name, *_figures(result)] for name, result in named.items()]
    columns = ["View", "Method", *(heading for heading, _ in COLUMNS.values())]
    notes = [*(_PAPER_NOTES if paper else ()), *_notes(named)]
    return Table(f"Images generated for {data}", columns, rows, notes)


def _figures(figures: GenerationFigures) -> list[Cell]:
    values = ((getattr(figures, key), scale) for key, (_, scale) in COLUMNS.items())
    return [figure(value and value * scale) for value, scale in values]


def _notes(named: dict[str, GenerationResult]) -> list[str]:
    notes = []
    if len({result.images for result in named.values()}) > 1:
        counts = ", ".join(f"{r.images} for {name}" for name, r in named.items())
        notes.append(f"The rows cover different numbers of images: {counts}.")
    recorded = [result.settings for result in named.values() if result.settings]
    for key in _MEASURING:
        if len({getattr(settings, key) for settings in recorded}) > 1:
            notes.append(f"The rows were not all scored with the same {key}.")
    for key, usual in (
        ("pose_guidance", 0),
        ("depth_order", False),
        ("facing", "keep"),
    ):
        made_with = {
            name: usual if made.get("plain") else made.get(key, usual)
            for name, result in named.items()
            if (made := result.settings and result.settings.generation)
        }
        if len(set(made_with.values())) > 1:
            listed = ", ".join(f"{own} for {name}" for name, own in made_with.items())
            notes.append(f"The rows differ in {key.replace('_', ' ')}: {listed}.")
    for name, result in named.items():
        made = result.settings and result.settings.generation
        if made and made.get("min_oks"):
            note = f"A pose estimator chose the images of {name}, raising its AP."
            notes.append(note)
    return notes
