"""A run: the folder that holds one training's config, weights and state."""

import json
import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from posekit.errors import PosekitError
from posekit.io.locks import locked
from posekit.io.output import Output, remove_partial_files
from posekit.io.paths import is_file
from posekit.io.stored import Fields, Schema, Stored
from posekit.io.text import parse_json, read_json
from posekit.runtime.cards import Card
from posekit.runtime.hub import is_hub_id, loading, newest_folder
from posekit.runtime.recipes import build_recipe, load_recipe

logger = logging.getLogger(__name__)

Tensors = Mapping[str, torch.Tensor]
Recipe = TypeVar("Recipe")

_MODEL_KEYS = {"backbone", "base", "controlnet"}


class RunConfig(Stored):
    """config.json. Each trainer adds its own fields.

    Attributes:
        MODEL: The trainer's name, with which its recipes' names start.
        LATER_KEYS: The recipe keys that older runs lack, each with the value that
            does what those runs did.
        predates: Those that this run lacked.
        posekit_version: The release that last trained it.
    """

    KIND: ClassVar[str] = "the config of a run"
    MODEL: ClassVar[str]
    LATER_KEYS: ClassVar[Fields] = {}

    recipe: Fields = Field(default_factory=dict)
    predates: list[str] = Field(default_factory=list, exclude=True)
    posekit_version: str | None = None

    @classmethod
    def upgrade(cls, fields: Fields, version: int) -> Fields:
        recipe, later = fields["recipe"], {"cuda_graphs": True, **cls.LATER_KEYS}
        lacked = [key for key in later if key not in recipe]
        return fields | {"recipe": later | recipe, "predates": lacked}

    def dump(self, **options: Any) -> Fields:
        fields = super().dump(**options)
        return {"format_version": self.VERSION, "model": self.MODEL} | fields

    def card(self) -> Card | None:
        """For a run that can be shared."""
        return None

    def as_begun(self, recipe: Recipe) -> Recipe:
        """`recipe` for resuming this run, without the settings that came after it."""
        kept = {key: self.recipe[key] for key in self.predates}
        begun = build_recipe(type(recipe), vars(recipe) | kept)
        if changed := [k for k in kept if getattr(begun, k) != getattr(recipe, k)]:
            logger.warning(
                "This run is older than the keys %s, and goes on as it began.",
                ", ".join(changed),
            )
        return begun


Config = TypeVar("Config", bound=RunConfig)


class StoredProgress(Schema):
    """The validation figures are those at the start and the best, by name."""

    step: int
    start: dict[str, float | None] = Field(default_factory=dict)
    best: dict[str, float | None] = Field(default_factory=dict)
    best_step: int = 0
    unvalidated: bool = False


class TensorHeader(Stored):
    """What posekit notes in a safetensors file. Other people's weights have none."""

    KIND: ClassVar[str] = "posekit's header of a weights file"
    UNVERSIONED: ClassVar[bool] = True

    step: int = 0
    progress: StoredProgress | None = None
    scaler: Fields = Field(default_factory=dict)


def write_tensors(path: Path, tensors: Tensors, **notes: Any) -> None:
    """Save tensors, with the `notes` of a `TensorHeader`."""
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous()
        for name, tensor in tensors.items()
    }
    header = json.dumps(TensorHeader(**notes).dump(exclude_unset=True))
    data = save(copies, {"posekit": header})
    Output(path, overwrite=True).write_bytes(data, sync=True)


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], TensorHeader]:
    """Load a safetensors file. The format can hold no code."""
    try:
        with safe_open(path, "pt") as file:
            notes = parse_json((file.metadata() or {}).get("posekit", "{}"), path)
            names = file.keys()
            # A copy ends the file's mapping, which on Windows blocks its replacement.
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (OSError, ValueError, SafetensorError) as error:
        raise PosekitError(f"{path} is damaged or not safetensors: {error}.") from error
    return tensors, TensorHeader.parse(notes, path)


class Run:
    """The files of one run. `folder` may also name a weights file inside it."""

    def __init__(self, folder: str | Path) -> None:
        path = Path(folder)
        self._chosen = (
            path if path.suffix == ".safetensors" and path.is_file() else None
        )
        self.folder = path.parent if self._chosen else path
        self.config_path = self.folder / "config.json"
        self.last_path = self.folder / "model.safetensors"
        self.best_path = self.folder / "best.safetensors"
        self.state_path = self.folder / "state.safetensors"
        self.logs = self.folder / "logs"

    @classmethod
    def find(cls, name: str | Path, flag: str, *more: str) -> "Run":
        """The run that `flag` names, here or on the hub with any of `more` files."""
        if not is_hub_id(hub_id := name if isinstance(name, str) else name.as_posix()):
            return cls(name)
        with loading(hub_id, flag):
            files = "best.safetensors", "model.safetensors", *more
            return cls(newest_folder(hub_id, files))

    def read_config(self, kind: type[Config]) -> Config:
        """The run's config, after checking that it is a run of that trainer."""
        model = kind.MODEL
        if not is_file(self.config_path):
            raise PosekitError(
                f"{self.folder} is not a run: it has no config.json. Give a folder "
                f"that `posekit train {model}` wrote."
            )
        config = read_json(self.config_path)
        if not _describes_run(config):
            raise PosekitError(
                f"{self.config_path} is not the config of a posekit run."
            )
        if not (found := config.get("model")):
            raise PosekitError(f'{self.config_path} does not name its "model".')
        if found != model:
            raise PosekitError(f"{self.folder} is a run of {found}, not of {model}.")
        for fields in (config, config["recipe"]):
            for key in fields.keys() & _MODEL_KEYS:
                fields[key] = self._found_again(fields[key])
        return kind.parse(config, self.config_path)

    def _found_again(self, name: object) -> object:
        """A model's full path, once a folder that holds it and this run has moved."""
        if (
            not isinstance(name, str)
            or not (old := Path(name)).is_absolute()
            or old.exists()
        ):
            return name
        tails = (old.parts[start:] for start in range(1, len(old.parts)))
        above = self.folder.resolve().parents
        places = (folder.joinpath(*tail) for tail in tails for folder in above)
        return next((str(place) for place in places if place.exists()), name)

    def write_config(self, config: RunConfig) -> None:
        config.write(Output(self.config_path, overwrite=True))

    def weights_path(self) -> Path:
        """The file that was named, else the best weights, else the last."""
        for path in (self._chosen, self.best_path, self.last_path):
            if path is not None and path.is_file():
                return path
        raise PosekitError(
            f"{self.folder} has no weights yet. Train on with --resume until the "
            "first checkpoint."
        )

    def weights(self) -> dict[str, torch.Tensor]:
        return read_tensors(self.weights_path())[0]

    def check_start(self, *, resume: bool, overwrite: bool) -> None:
        """Refuse to train here if that would lose files, before any slow loading."""
        if resume and overwrite:
            raise PosekitError("Pass either --resume or --overwrite, not both.")
        if self.folder.is_file():
            raise PosekitError(f"{self.folder} is a file. Give --out a folder.")
        if self.config_path.exists():
            # A downloaded model has a config.json and a model.safetensors too.
            if not _describes_run(read_json(self.config_path)):
                raise PosekitError(
                    f"{self.config_path} is not a posekit run's. Give another --out."
                )
            if not resume and not overwrite:
                raise PosekitError(
                    f"{self.folder} already holds a run. Pass --resume to go on with "
                    "it, --overwrite to start again, or another --out."
                )
        elif self.last_path.exists() or self.best_path.exists():
            raise PosekitError(
                f"{self.folder} holds other weights. Give another --out."
            )

    def steps_done(self) -> int:
        """How far the last checkpoint is; 0 if there is none, or it does not say."""
        if not self.last_path.is_file():
            return 0
        with (
            suppress(OSError, SafetensorError),
            safe_open(self.last_path, "pt") as file,
        ):
            return json.loads((file.metadata() or {}).get("posekit", "{}")).get(
                "step", 0
            )
        return 0

    def require_finished(self, steps: int, *, or_warn: bool = False) -> None:
        """Refuse a run that stopped before `steps`, unless its file was named."""
        if 0 < (done := self.steps_done()) < steps:
            state = f"{self.folder} is unfinished, at step {done:,} of {steps:,}."
            if not (self._chosen or or_warn):
                raise PosekitError(
                    f"{state} Finish it with the same command and --resume, or name "
                    f"{self.last_path} to use it as it is."
                )
            logger.warning("%s --resume finishes it.", state)

    def clear(self, steps: int) -> Path | None:
        """Make room for a training of `steps`. Returns where a longer one is kept."""
        if not self.config_path.exists():
            return None
        kept = None
        if (done := self.steps_done()) > steps:
            names = (self.folder / f"previous{f'_{n}' * (n > 1)}" for n in count(1))
            kept = Output(next(name for name in names if not name.exists()))
            for path in [
                *self.folder.glob("*.safetensors"),
                *self.folder.glob("*.json"),
            ]:
                (kept / path.name).write_bytes(path.read_bytes(), sync=True)
            logger.warning(
                "The earlier training of %d steps is kept in %s.", done, kept
            )
        for path in (self.state_path, self.best_path, self.last_path):
            path.unlink(missing_ok=True)
        for log in self.logs.glob("events.out.tfevents.*"):
            log.unlink()
        shutil.rmtree(self.folder / "samples", ignore_errors=True)
        return kept.path if kept else None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other trainings out, and clear up after one that was killed."""
        with locked(self.folder):
            remove_partial_files(self.folder)
            yield


def training_recipe(
    kind: type[Recipe],
    name: str | Path | None,
    /,
    assignments: Iterable[str] = (),
    *,
    model: type[RunConfig],
    default: str | Fields,
    resumed: Run | None = None,
    **overrides: Any,
) -> Recipe:
    """The named recipe; else the `resumed` run's, if it has begun; else `default`."""
    start: str | Path | Fields = name or default
    if not name and resumed and resumed.config_path.exists():
        start = resumed.read_config(model).recipe
    return load_recipe(kind, start, assignments, prefix=model.MODEL, **overrides)


def _describes_run(config: object) -> bool:
    return isinstance(config, dict) and isinstance(config.get("recipe"), dict)
