"""The networks from pixels to predictions, and as ONNX models."""

import io
import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor, nn

from posekit.runtime.device import autocast
from posekit.runtime.onnx import import_runtime
from posekit.tracking.model.config import ModelConfig
from posekit.tracking.model.network import Networks, peaks


class PoseGraph(nn.Module):
    def __init__(self, networks: Networks) -> None:
        super().__init__()
        self.net = networks.pose

    def forward(self, crops: Tensor) -> tuple[Tensor, ...]:
        maps, class_outputs = self.net(crops)
        with autocast(crops.device, torch.float32):
            return *peaks(maps), class_outputs.float().sigmoid()


class CentroidGraph(nn.Module):
    def __init__(self, networks: Networks) -> None:
        super().__init__()
        self.net = networks.finder

    def forward(self, pictures: Tensor) -> tuple[Tensor, ...]:
        maps = self.net(pictures)[0].float()
        return maps[:, :-3].sigmoid(), maps[:, -3:]


def as_onnx(networks: Networks, config: ModelConfig) -> tuple[bytes, bytes]:
    """The pose network and the centroid model, as ONNX models."""
    networks = deepcopy(networks).cpu().eval()
    batch, anywhere = {0: "batch"}, {0: "batch", 2: "rows", 3: "columns"}
    pose = {"crops": batch, "points": batch, "scores": batch, "facts": batch}
    centroid = {
        "pictures": {0: "batch", 1: "height", 2: "width"},
        "centres": anywhere,
        "axes": anywhere,
    }
    example = torch.zeros(2, *config.crop, 3, dtype=torch.uint8)
    return (
        _exported(PoseGraph(networks), example, pose),
        _exported(CentroidGraph(networks), example, centroid),
    )


def quantised(pose: bytes, crops: np.ndarray) -> bytes:
    """The pose model in int8, for values like those of `crops`."""
    import_runtime()
    import onnx
    from onnxruntime.quantization import QuantType, quant_utils, quantize_static

    model = onnx.load_from_string(pose)
    # Batch norms are folded already, and it would ask for that on the root logger.
    quant_utils.add_pre_process_metadata(model)
    # The first and last layers stay exact, since the points would suffer most there.
    nodes = list(model.graph.node)
    convolutions = [at for at, node in enumerate(nodes) if node.op_type == "Conv"]
    inner = nodes[convolutions[0] + 1 : convolutions[-1]]
    feed = iter({"crops": crop[None]} for crop in crops)
    with tempfile.TemporaryDirectory() as folder, _root_logger_kept():
        path = Path(folder) / "pose.onnx"
        quantize_static(
            model,
            path,
            SimpleNamespace(get_next=lambda: next(feed, None)),
            nodes_to_quantize=[
                n.name for n in inner if n.op_type in ("Conv", "Relu", "Add")
            ],
            activation_type=QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # Without VNNI, sums of 8-bit products overflow.
        )
        return path.read_bytes()


@contextmanager
def _root_logger_kept() -> Iterator[None]:
    """The quantiser logs to it, and so would add a handler that repeats our notes."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def _exported(
    graph: nn.Module, example: Tensor, axes: dict[str, dict[int, str]]
) -> bytes:
    """`axes` names the input and then the outputs, each with its free axes."""
    file, names = io.BytesIO(), list(axes)
    with warnings.catch_warnings():
        # The tracing exporter is called old, but is ten times as quick as the new one.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            graph.eval(),
            (example,),
            file,  # type: ignore[arg-type]
            input_names=names[:1],
            output_names=names[1:],
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()
