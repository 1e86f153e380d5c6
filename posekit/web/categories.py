"""Changing a category's keypoints, so that every label stays with its own."""

from collections import Counter
from dataclasses import replace

from posekit.errors import PosekitError
from posekit.poses import Category
from posekit.poses.categories import same_category
from posekit.web.project import LabellingProject
from posekit.web.records import CategoryRecord, Sources, sources_by_name


def save_category(
    project: LabellingProject,
    before: CategoryRecord | None,
    after: CategoryRecord,
    sources: Sources | None = None,
) -> Category:
    """Change the category that is `before`, or with None add one.

    Args:
        sources: By default a keypoint is the one that had its name.
    """
    with project.lock:
        project.catch_up()
        known = project.categories
        old = before and next(
            (c for c in known if CategoryRecord.of(c) == before), None
        )
        if before and not old:
            raise PosekitError(
                f"'{before.name}' was just changed elsewhere. Look at it again."
            )
        old = old or Category(max((c.id for c in known), default=0) + 1, "", ())
        new = replace(
            old,
            name=after.name,
            keypoint_names=after.keypoints,
            skeleton=after.skeleton,
        )
        _check(new, [c for c in known if c is not old])
        if sources is None:
            sources = sources_by_name(old.keypoint_names, new.keypoint_names)
        kept = [k for k in sources if k is not None]
        places = set(kept) & set(range(old.num_keypoints))
        if len(sources) != new.num_keypoints or len(places) != len(kept):
            raise PosekitError("Each keypoint is new, or one of those before.")
        project.put_category(old, new, sources)
        return new


def keypoint_uses(project: LabellingProject, category: Category) -> list[int]:
    """How many labels and drafts have each keypoint."""
    uses = Counter[int]()
    for _, instance in project.file.labels.instances():
        if instance.category_id == category.id:
            uses.update(instance.labelled.nonzero()[0].tolist())
    for record in (own for draft in project.drafts.values() for own in draft):
        if record.category == category.id:
            uses.update(k for k, point in enumerate(record.points) if point)
    return [uses[k] for k in range(category.num_keypoints)]


def match_category(
    category: Category, project: LabellingProject, whose: str, *, alone: bool
) -> tuple[Category, Category]:
    """A category of results or of a model in the project's words, and the project's.

    The page may have changed its name or its keypoints since. A project that lacks it
    gains it.
    """
    names, history = category.keypoint_names, project.renamings
    known = same_category(category, project.categories)
    if known is None and alone:
        known = next(
            (c for c in project.categories if history.names_now(c, names)), None
        )
    known = known or save_category(project, None, CategoryRecord.of(category))
    if now := history.names_now(known, names):
        return replace(category, keypoint_names=tuple(n or "" for n in now)), known
    # Labels of 0.2.0 have no record, but there a keypoint could not leave its place.
    renamed = {
        old: new
        for old, new in zip(names, known.keypoint_names, strict=False)
        if old not in known.keypoint_names and new not in names
    }
    names = tuple(renamed.get(name, name) for name in names)
    if lacking := set(names) - set(known.keypoint_names):
        raise PosekitError(
            f"{whose} '{category.name}' the keypoint '{min(lacking)}', which "
            f"{project.path} lacks. Give another file as --labels."
        )
    return replace(category, keypoint_names=names), known


def _check(category: Category, others: list[Category]) -> None:
    names = category.keypoint_names
    if not names or not all(names):
        raise PosekitError("Give at least one keypoint, and a name to each.")
    if twice := [name for name, uses in Counter(names).items() if uses > 1]:
        raise PosekitError(f"Two keypoints are named '{twice[0]}'. Rename one.")
    known = set(range(len(names)))
    if any(a == b or not {a, b} <= known for a, b in category.skeleton):
        raise PosekitError("Each line of the skeleton joins two different keypoints.")
    if any(other.name == category.name for other in others):
        raise PosekitError(f"There is a category named '{category.name}' already.")
