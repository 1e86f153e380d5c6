"""What the page can ask of the server."""

import hashlib
import io
import os
from contextlib import suppress
from dataclasses import asdict
from itertools import chain
from typing import Any

from flask import Blueprint, Response, abort, request
from PIL import Image
from pydantic import Field

from posekit.errors import PosekitError
from posekit.formats import registry
from posekit.io.paths import natural_key
from posekit.poses import Box, Category
from posekit.poses.flips import flip_order
from posekit.web import handover
from posekit.web.assistant import Assistant
from posekit.web.categories import keypoint_uses, save_category
from posekit.web.opening import Opened
from posekit.web.records import CategoryRecord, Key, Record, Sources, Version, track_of
from posekit.web.rerun import Rerun
from posekit.web.undo import UndoSteps

Json = dict[str, Any]

_NEIGHBOUR_REACH = 5  # frames, within which an animal is still about where it was


class _Save(Version):
    picture: Key
    base: tuple[str, str]
    keypoints: dict[int, tuple[str, ...]] = Field(default_factory=dict)


class _Request(Record):
    at: int
    category: int
    box: Box | None


class _CategoryChange(Record):
    before: CategoryRecord | None
    after: CategoryRecord
    sources: Sources | None = None


class _Undo(Record):
    step: int


class FormatChoice(Record):
    format: str


def project_id(opened: Opened) -> str:
    """The same for one label file, however it is named and whenever it is opened."""
    path = os.fsencode(opened.project.path.resolve())
    return hashlib.blake2b(path, digest_size=8).hexdigest()


def version_json(version: Version) -> Json:
    return version.model_dump() | {"revision": version.revision()}


def routes(
    opened: Opened, assistant: Assistant, steps: UndoSteps, rerun: Rerun
) -> Blueprint:
    project, pictures = opened.project, opened.project.pictures
    page = Blueprint("page", __name__, static_folder="static")

    def given(index: int | None) -> int:
        if index is None or not 0 <= index < len(pictures):
            abort(404, "There is no such picture.")
        return index

    @page.get("/")
    def index() -> Response:
        return page.send_static_file("index.html")

    @page.get("/pictures/<int:index>")
    def picture(index: int) -> Response:
        # Always the pixels that the model sees: browsers turn and decode differently.
        file = io.BytesIO()
        pixels = project.pixels(given(index))
        Image.fromarray(pixels).save(file, "JPEG", quality=95, subsampling=0)
        return Response(file.getvalue(), mimetype="image/jpeg")

    @page.get("/api/project")
    def describe() -> Json:
        folder = os.path.commonprefix([f.name for f in pictures.files])  # noqa: RUF071
        flagged = [own.at for own in opened.review.stretches] if opened.review else []
        accepted = set(project.accepted())
        offers = chain(project.indices(project.drafts), flagged, range(len(pictures)))
        return {
            "id": project_id(opened),
            "path": str(project.path),
            "files": [asdict(file) for file in pictures.files],
            "folder": folder[: folder.rfind("/") + 1],
            "total": len(pictures),
            "start": next((index for index in offers if index not in accepted), 0),
            "reviewing": opened.review is not None,
            "formats": {own.name: own.title for own in registry.label_formats()},
            "notices": [*opened.notices, *map(str, opened.skipped[:5])],
        }

    @page.get("/api/status")
    def status() -> Json:
        index = given(request.args.get("at", type=int))
        then = request.args.get("then", type=int)
        assistant.look_at(index, None if then is None else given(then))
        review = opened.review
        with project.lock:
            with suppress(PosekitError):  # A save will say what is wrong with the file.
                project.catch_up()
            behind = request.args.get("known", type=int) != project.changes
            labels = _summary(opened) if behind else None
            view: dict[str, Any] = version_json(project.version(pictures.key(index)))
            view["keypoints"] = {c.id: c.keypoint_names for c in project.categories}
            result = review.prediction(index) if review else None
            prediction = assistant.prediction(index) if result is None else result
            view["neighbours"] = _neighbours(opened, index)
        view |= {
            "awaited": result is None and assistant.will_predict(index),
            "prediction": None
            if prediction is None
            else [i.model_dump() for i in prediction],
            "reviewed": result is not None,
            "flags": review.reasons(index) if review else [],
        }
        model = {
            "state": assistant.state,
            "problem": assistant.problem,
            "checks": assistant.checks,
        }
        return {
            "view": view,
            "labels": labels,
            "model": model,
            "useful": assistant.useful(),
            "results": review and review.id,
            "rerun": {
                "state": rerun.state,
                "text": rerun.text,
                "percent": rerun.percent,
            },
        }

    @page.post("/api/save")
    def save() -> Json:
        sent = _Save.model_validate(request.json)
        with project.lock:
            project.catch_up()
            version = project.updated(sent, sent.keypoints)
            return {
                "revision": project.save(sent.picture, sent.base, version).revision()
            }

    @page.post("/api/category")
    def category() -> Json:
        change = _CategoryChange.model_validate(request.json)
        with steps.step() as step:
            new = save_category(project, change.before, change.after, change.sources)
        return _category_json(new, opened) | {"step": step}

    @page.post("/api/undo")
    def undo() -> Json:
        return {"step": steps.undo(_Undo.model_validate(request.json).step)}

    @page.post("/api/predict")
    def predict() -> Json:
        asked = _Request.model_validate(request.json)
        records = assistant.ask(given(asked.at), asked.category, asked.box)
        return {"instances": [record.model_dump() for record in records]}

    @page.post("/api/export")
    def export() -> Json:
        sent = FormatChoice.model_validate(request.json)
        path, notes = handover.export(opened, sent.format)
        return {"path": str(path), "notes": notes}

    return page


def _summary(opened: Opened) -> Json:
    project = opened.project
    tracks = {track_of(instance) for _, instance in project.file.labels.instances()}
    tracks |= {record.track for draft in project.drafts.values() for record in draft}
    tracks |= opened.review.tracks() if opened.review else set()
    return {
        "version": project.changes,
        "categories": [_category_json(own, opened) for own in project.categories],
        "tracks": sorted(filter(None, tracks), key=natural_key),
        "renamings": len(project.renamings.tracks),
        "accepted": project.accepted(),
        "drafts": project.indices(project.drafts),
        "labelled": project.labelled(),
        "command": handover.next_command(opened),
    }


def _neighbours(opened: Opened, index: int) -> list[Json]:
    """The nearest frame with animals before this one, and after it."""
    project, file, found = opened.project, opened.project.pictures.file(index), []
    for way in (-1, 1):
        for at in (index + way * offset for offset in range(1, _NEIGHBOUR_REACH + 1)):
            if not file.first <= at <= file.last:
                break
            own = project.file.label(project.pictures.key(at))
            if own is None and opened.review:
                own = opened.review.prediction(at)
            if own:
                instances = [record.model_dump() for record in own]
                found.append({"frame": at - file.first, "instances": instances})
                break
    return found


def _category_json(category: Category, opened: Opened) -> Json:
    return CategoryRecord.of(category).model_dump() | {
        "mirror": flip_order(category.keypoint_names),
        "uses": keypoint_uses(opened.project, category),
    }
