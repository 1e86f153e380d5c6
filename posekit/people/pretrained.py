"""Loading a transformers model with its processor: whole, or not at all."""

from typing import Any

import torch

from posekit.errors import PosekitError
from posekit.runtime.hub import loading, reachable


def load_pretrained(
    model_class: Any, processor_class: Any, name: str, flag: str, device: torch.device
) -> tuple[Any, Any]:
    """The model at a hub id or folder, which the user names with `flag`."""
    with loading(name, flag):
        source = reachable(name)
        model, report = model_class.from_pretrained(
            source,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
        )
        # transformers fills the gaps with random numbers, and only logs that.
        if missing := report["missing_keys"]:
            raise PosekitError(
                f"'{name}' lacks {len(missing)} of the weights that {flag} needs, such "
                f"as {min(missing)}. Check that it is the right kind of model."
            )
        processor = processor_class.from_pretrained(source, trust_remote_code=False)
        return model.to(device).eval(), processor
