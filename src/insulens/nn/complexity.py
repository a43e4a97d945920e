"""The parameter count and FLOP count of a network."""

import copy

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from insulens.nn.network import Network


def count_parameters(module: nn.Module) -> int:
    """Return the number of scalar parameters in `module`, with BatchNorm unfused."""
    return sum(parameter.numel() for parameter in module.parameters())


def compute_gflops(network: Network, size: int = 640) -> float:
    """Count the floating-point operations of one forward pass.

    Args:
        network: Is not modified; a copy runs on the meta device.
        size: Side of the square input image, in pixels.

    Returns:
        Twice the multiply-adds of the convolutions and linear layers, in units of 10⁹.
    """
    meta_network = copy.deepcopy(network).to("meta").eval()
    with FlopCounterMode(display=False) as counter:
        meta_network(torch.zeros(1, 3, size, size, device="meta"))
    counts = counter.get_flop_counts()["Global"]
    # `bmm` occurs only in self-attention, whose products the published counts exclude.
    return sum(count for op, count in counts.items() if op != torch.ops.aten.bmm) / 1e9
