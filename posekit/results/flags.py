"""Finding the doubtful frames in any results, from their points alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from posekit.io.output import Output
from posekit.io.text import csv_line
from posekit.poses import Category, ImageEntry, Instance, LabelSet
from posekit.results.norms import Norms, measure_norms, points_of, size_of

Kind = Literal["jump", "collapse", "limb", "swap", "lost", "hidden", "score"]

RENAMED = "renamed"
"""The key that marks an instance whose track takes another name to fit the labels."""

_SAMPLES = 1000  # pictures from which the norms are measured
_LONGEST_GAP = 3  # usual steps between two frames that are still compared

# Each limit is a multiple of what is usual, and at least a share of the animal's size.
# No stored data depends on them.
_JUMP_TIMES, _JUMP_LEAST = 4.0, 0.25
_LIMB_TIMES, _LIMB_LEAST = 2.5, 0.2
_TOUCHING, _USUALLY_APART = 0.02, 0.2
_SHRUNK = 0.45
_SAME_ANIMAL = 0.08
_SWAP_LEAST = 0.15
_LOW_SCORE = 0.5
_COVERED = 0.25  # of the points that usually show

_CHANGED_PLACES = "it may have changed places with"

_Finding = tuple[Kind, float, str]
_TrackKey = tuple[int, int | None]


@dataclass(frozen=True)
class Flag:
    """One reason to look at a picture.

    Attributes:
        image: The picture's index in the results' `images`.
        instance: The index among its instances; None for an animal that is missing.
        severity: How many times the limit was exceeded, so 1 or more.
    """

    image: int
    file_name: str
    frame: int | None
    instance: int | None
    track_id: int | None
    kind: Kind
    severity: float
    detail: str

    @property
    def changes_places(self) -> bool:
        """Whether two tracks may have each other's animals from here on."""
        return self.detail.startswith(_CHANGED_PLACES)


@dataclass
class _Seen:
    """A track's last pose, and its size over the last few dozen frames."""

    instance: Instance
    points: np.ndarray
    size: float
    covered: bool = False


def find_flags(results: LabelSet) -> list[Flag]:
    """Jumps, collapsed points, odd limbs, swaps, lost or covered animals, low scores.

    The pictures are streamed. Each video's frames must be in order. A person's labels
    are not doubted, unless the results mark nothing as a prediction.
    """
    has_predictions = any(instance.predicted for _, instance in results.instances())
    step, norms = _survey(results)
    categories = {category.id: category for category in results.categories}
    flags: list[Flag] = []
    seen: dict[_TrackKey, _Seen] = {}
    missing: dict[_TrackKey, int] = {}  # A lost track's place in `flags`.
    before = None
    for index, entry in enumerate(results.images):
        gap = _gap(before, entry)
        follows = 0 < gap <= _LONGEST_GAP * step
        if not follows:
            seen, missing = {}, {}
        where = index, entry.file_name, entry.frame
        tracks = _tracks(entry)
        now = {
            i: _Seen(i, points_of(i), size_of(i))
            for i in entry.instances
            if i.labelled.any()
        }
        earlier = {i: seen[key] for key, i in tracks.items() if key in seen}
        swaps = _swaps(now, earlier)
        for place, instance in enumerate(entry.instances):
            if instance.extra.get(RENAMED):
                finding: _Finding = (
                    "swap",
                    2.0,
                    "its track is renamed here, to fit the labelled frames",
                )
                flags.append(Flag(*where, place, instance.track_id, *finding))
            if instance not in now or (has_predictions and not instance.predicted):
                continue
            category = categories[instance.category_id]
            poses, steps = (now[instance], earlier.get(instance)), max(gap / step, 1)
            checks = _check(*poses, steps, category, norms[category.id])
            findings = swaps.get(instance), *checks
            flags += [Flag(*where, place, instance.track_id, *f) for f in findings if f]
        for key in seen.keys() - tracks.keys():
            missing[key] = len(flags)
            detail = f"{track_name(seen[key].instance)} is lost"
            flags.append(Flag(*where, None, key[1], "lost", 2.0, detail))
        for key in missing.keys() & tracks.keys():
            lost = flags[missing[key]]
            detail = f"{lost.detail} until frame {entry.frame}"
            flags[missing.pop(key)] = replace(lost, detail=detail)
        if not now and not follows:
            flags.append(Flag(*where, None, None, "lost", 1.0, "nothing was found"))
        for instance, past in earlier.items():
            now[instance].size = 0.95 * past.size + 0.05 * now[instance].size
        seen, before = {key: now[i] for key, i in tracks.items()}, entry
    return flags


def worst_first(flags: Iterable[Flag]) -> dict[int, list[Flag]]:
    """Each flagged picture's flags by its index, from the most severe down."""
    by_picture: dict[int, list[Flag]] = {}
    for flag in sorted(flags, key=lambda flag: -flag.severity):
        by_picture.setdefault(flag.image, []).append(flag)
    return by_picture


def write_flags(flags: Iterable[Flag], output: Output) -> None:
    """A CSV table with a row for each flag."""
    header = ["file", "frame", "track_id", "kind", "severity", "detail"]
    rows: Iterable[Sequence[object]] = (
        [f.file_name, f.frame, f.track_id, f.kind, round(f.severity, 1), f.detail]
        for f in flags
    )
    output.write_text("".join(map(csv_line, [header, *rows])))


def _survey(results: LabelSet) -> tuple[float, dict[int, Norms]]:
    """The usual step between frames, and each category's norms, from a sample."""
    images = results.images
    instances: dict[int, list[Instance]] = defaultdict(list)
    moves: dict[int, list[tuple[Instance, Instance]]] = defaultdict(list)
    gaps = []
    for index in range(0, len(images), 1 + len(images) // _SAMPLES):
        entry, before = images[index], images[index - 1] if index else None
        for instance in entry.instances:
            if instance.labelled.any():
                instances[instance.category_id].append(instance)
        if before and (gap := _gap(before, entry)) > 0:
            gaps.append(gap)
            past = _tracks(before)
            for key, instance in _tracks(entry).items():
                moves[key[0]] += [(past[key], instance)] if key in past else []
    norms = {
        c.id: measure_norms(c, instances[c.id], moves[c.id])
        for c in results.categories
        if instances[c.id]
    }
    return float(np.median(gaps)) if gaps else 1.0, norms


def _gap(before: ImageEntry | None, entry: ImageEntry) -> int:
    """How many frames lie between two pictures of one video; 0 for any others."""
    if before is None or before.frame is None or entry.frame is None:
        return 0
    # Frames that were saved as files each have a name of their own.
    same = before.file_name == entry.file_name or entry.ref.kind == "still"
    return entry.frame - before.frame if same else 0


def _tracks(entry: ImageEntry) -> dict[_TrackKey, Instance]:
    """The instances that can be told apart. An animal on its own needs no track."""
    keyed = [
        ((i.category_id, i.track_id), i) for i in entry.instances if i.labelled.any()
    ]
    counts = Counter(key for key, _ in keyed)
    return {key: instance for key, instance in keyed if counts[key] == 1}


def _check(
    now: _Seen, past: _Seen | None, steps: float, category: Category, norms: Norms
) -> Iterator[_Finding]:
    names, points = category.keypoint_names, _shown(now)
    size = past.size if past else now.size
    covered = now.instance.hidden & norms.shown
    now.covered = covered.sum() >= max(_COVERED * norms.shown.sum(), 1)
    if now.covered and not (past and past.covered):
        listed = ", ".join(names[k] for k in np.flatnonzero(covered))
        yield "hidden", 1.0, f"these points are hidden: {listed}"

    if past:
        moved = np.abs(points - _shown(past))
        limits = np.fmax(_JUMP_TIMES * norms.steps * steps, _JUMP_LEAST) * size
        k, severity = _worst(moved / limits)
        if severity >= 1:
            yield "jump", severity, f"{names[k]} moved {moved[k]:.0f} px"

    apart = np.abs(points[:, None] - points)
    suspect = (apart <= _TOUCHING * size) & (norms.closest > _USUALLY_APART)
    if now.size < _SHRUNK * size and np.isfinite(points).sum() > len(points) / 2:
        detail = f"the pose shrank to {now.size / size:.0%} of its size"
        yield "collapse", min(_SHRUNK * size / now.size, 10), detail
    elif suspect.any():
        pair, usual = _worst(np.where(suspect, norms.closest, 0))
        a, b = divmod(pair, len(points))
        detail = f"{names[a]} and {names[b]} lie on one spot"
        yield "collapse", usual / _USUALLY_APART, detail

    lengths = apart[tuple(norms.limbs.T)]
    known = np.isfinite(lengths) & (norms.lengths > 0)
    if known.any():
        # A stray point inflates the pose's own extent, but not its median limb.
        scale = (
            size if past else float(np.median(lengths[known] / norms.lengths[known]))
        )
        expected = scale * norms.lengths
        limits = np.maximum(_LIMB_TIMES * norms.spreads, _LIMB_LEAST) * max(scale, 1e-6)
        limb, severity = _worst(np.abs(lengths - expected) / limits)
        if severity >= 1:
            a, b = norms.limbs[limb]
            detail = f"is {lengths[limb]:.0f} px long, usually {expected[limb]:.0f}"
            yield "limb", min(severity, 10), f"{names[a]} to {names[b]} {detail}"

    score, least = now.instance.score, _LOW_SCORE * norms.score
    if score is not None and score < least:
        detail = f"its score is {score:.2f}, usually {norms.score:.2f}"
        yield "score", 2 - score / least, detail


def _shown(pose: _Seen) -> np.ndarray:
    """A hidden point's place is a guess, and is known to be one."""
    return np.where(pose.instance.hidden, np.nan, pose.points)


def _swaps(
    now: dict[Instance, _Seen], earlier: dict[Instance, _Seen]
) -> dict[Instance, _Finding]:
    """Instances that lie on another, or that fit another's last pose better."""
    found: dict[Instance, _Finding] = {}
    for category in {instance.category_id for instance in now}:
        own = [now[i] for i in now if i.category_id == category]
        if len(own) < 2:
            continue
        apart = _distances(own, own) + np.diag(np.full(len(own), np.inf))
        for a, b in np.argwhere(apart < _SAME_ANIMAL):
            detail = f"it lies on the same animal as {track_name(own[b].instance)}"
            found[own[a].instance] = "swap", 2.0, detail
        own = [pose for pose in own if pose.instance in earlier]
        if len(own) < 2:
            continue
        moved = _distances(own, [earlier[pose.instance] for pose in own])
        stayed = moved.diagonal()[:, None] + moved.diagonal()
        gain = stayed / np.maximum(moved + moved.T, 2 * _SWAP_LEAST)
        for a, b in np.argwhere(gain > 1.2):
            detail = f"{_CHANGED_PLACES} {track_name(own[b].instance)}"
            found[own[a].instance] = "swap", min(float(gain[a, b]), 10), detail
    return found


def _distances(these: Sequence[_Seen], those: Sequence[_Seen]) -> np.ndarray:
    """(A, B) mean distances between poses, in sizes; NaN if they share no keypoint."""
    a, b = (np.array([pose.points for pose in poses]) for poses in (these, those))
    apart = np.abs(a[:, None] - b)
    shared = np.isfinite(apart)
    total = np.where(shared, apart, 0).sum(axis=2)
    counts = np.where(shared.any(axis=2), shared.sum(axis=2), np.nan)
    return total / counts / np.array([pose.size for pose in those])


def _worst(ratios: np.ndarray) -> tuple[int, float]:
    """The flat index and the value of the largest, passing over NaN."""
    ratios = np.fmax(ratios, 0).ravel()
    index = int(ratios.argmax())
    return index, float(ratios[index])


def track_name(instance: Instance) -> str:
    if instance.track_id is None:
        return "an animal"
    return instance.track_name or f"track {instance.track_id}"
