"""A run of `train tracker`: its config, and loading its networks."""

from typing import ClassVar

from pydantic import Field

from posekit.errors import PosekitError
from posekit.io.stored import Fields
from posekit.runtime.runs import Run, RunConfig
from posekit.tracking.model.config import ModelConfig
from posekit.tracking.model.network import Networks
from posekit.tracking.model.stored import MODEL, StoredConfig

POINTS_AND_NAMES = "labels or inputs"
"""The only digest of 0.2.0's runs. It covers no track, box or picture's content."""


class TrackerConfig(RunConfig):
    """A tracker's config.json.

    Attributes:
        steps: Those of all stages.
        digests: Of what it learnt from, by part.
        pictures: The digests of each labelled picture, and of its labels.
        inherited: The pictures that the runs before it learnt from, if they say.
    """

    MODEL: ClassVar[str] = MODEL
    LATER_KEYS: ClassVar[Fields] = {"cover": 0.0, "late_holdout": False}

    steps: int
    digests: dict[str, str]
    design: StoredConfig
    started_from: str | None = None
    pictures: list[tuple[str, str]] = Field(default_factory=list)
    inherited: list[str] = Field(default_factory=list)

    def seen(self) -> set[int]:
        """The numbers of the labelled pictures that an earlier run has learnt."""
        return {n for n, (own, _) in enumerate(self.pictures) if own in self.inherited}

    @property
    def flattered(self) -> bool:
        """Whether no picture is known to be new to the run that it started from."""
        unknown = not self.inherited or len(self.seen()) == len(self.pictures)
        return bool(self.started_from) and unknown

    @classmethod
    def upgrade(cls, fields: Fields, version: int) -> Fields:
        fields = super().upgrade(fields, version)
        if "data" in fields:
            fields["digests"] = {POINTS_AND_NAMES: fields["data"]}
        # The loop stores the recipe of the stage that it is in.
        return fields | {"recipe": fields["recipe"] | {"steps": fields.get("steps")}}


def load_run(run: Run) -> tuple[ModelConfig, Networks]:
    stored = run.read_config(TrackerConfig)
    run.require_finished(stored.steps)
    config = stored.design.restored()
    networks = Networks(config)
    try:
        networks.load_state_dict(run.weights())
    except RuntimeError as error:
        raise PosekitError(
            f"{run.weights_path()} does not hold the weights that {run.config_path} "
            "describes. Copy both from one run."
        ) from error
    return networks.with_offset(config), networks.eval()
