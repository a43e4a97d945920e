"""Time the ways of exporting LID-YOLO's dynamic group convolution, on one thread.

    python benchmarks/dynamic_conv.py [--device cpu|openvino] [--runs 20]

Each form runs the network's eleven dynamic layers, at their sizes for a 640×640 canvas.
"""

import argparse
import io
import time
import warnings
from collections import Counter

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from insulens.export.folding import FusedDynamicConv
from insulens.nn.blocks import build_batch_norm
from insulens.nn.cdgc import GROUP_COUNT, KERNEL_COUNT, KERNEL_SIZE, DynamicConv
from insulens.runtime.backends.devices import Device

LAYERS = Counter({(16, 160): 1, (32, 80): 2, (32, 40): 2, (64, 40): 2, (64, 20): 4})
"""The layer count for each (output channel count, feature map side)."""


class MixedOutputs(FusedDynamicConv):
    """Runs all four kernels and mixes their outputs: more arithmetic, but constant weights."""

    def __init__(self, dynamic: DynamicConv, norm: nn.BatchNorm2d) -> None:
        super().__init__(dynamic, norm)
        by_output = self.kernels.reshape(KERNEL_COUNT, *self.kernel_shape).transpose(0, 1)
        self.stacked_kernels = nn.Parameter(by_output.flatten(0, 1))

    def forward(self, x: Tensor) -> Tensor:
        routing_weights = self.router(x.mean((2, 3))).softmax(1)
        y = F.conv2d(x, self.stacked_kernels, padding=KERNEL_SIZE // 2, groups=GROUP_COUNT)
        y = routing_weights[:, None, None] @ y.reshape(
            x.shape[0], self.kernel_shape[0], KERNEL_COUNT, -1
        )
        return y.reshape(x.shape[0], -1, x.shape[2], x.shape[3]) + self.bias[:, None, None]


FORMS = {
    "mixed kernel (exported)": FusedDynamicConv,
    "mixed outputs": MixedOutputs,
    "batch in the groups (trained)": nn.Sequential,
}


def measure_seconds(layer: nn.Module, x: Tensor, device: str, runs: int) -> float:
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        axes = {"x": {2: "height", 3: "width"}}
        torch.onnx.export(layer, (x,), content, input_names=["x"], dynamic_axes=axes, dynamo=False)
    run_model, times = Device.parse_name(device).compile_model(content.getvalue(), 1), []
    for _ in range(runs):
        start = time.process_time()
        run_model(x.numpy())
        times.append(time.process_time() - start)
    return float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "openvino"])
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    for name, form in FORMS.items():
        total = 0.0
        for (width, side), count in LAYERS.items():
            layer = form(DynamicConv(width // 2, width), build_batch_norm(width)).eval()
            x = torch.randn(1, width // 2, side, side)
            total += count * measure_seconds(layer, x, options.device, options.runs)
        print(f"{name:30} {1000 * total:6.1f} ms")


if __name__ == "__main__":
    main()
