"""A run of `train tracker`: its config, and loading its networks."""

from typing import ClassVar

from posekit.errors import PosekitError
from posekit.io.stored import Fields
from posekit.runtime.runs import Run, RunConfig
from posekit.tracking.model.config import ModelConfig
from posekit.tracking.model.network import Networks
from posekit.tracking.model.stored import MODEL, StoredConfig

POINTS_AND_NAMES = "labels or inputs"
"""The only digest of 0.2.0's runs. It covers no track, box or picture's content."""


class TrackerConfig(RunConfig):
    """`steps` are those of all stages. `digests` say what it learnt from, by part."""

    MODEL: ClassVar[str] = MODEL

    steps: int
    digests: dict[str, str]
    design: StoredConfig
    started_from: str | None = None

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
