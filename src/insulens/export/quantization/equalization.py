"""Cross-layer equalization of channel ranges (Nagel et al. 2019), which preserves the outputs.

All channels of an activation share 256 quantization levels, and in MobileNetV4 their ranges differ
by a factor of up to 50. A positive per-channel gain commutes with ReLU, Add, Concat and Resize, so
the producing convolution can apply it and the consuming convolutions can invert it.
"""

from collections.abc import Mapping

import numpy as np
from onnx import NodeProto

from insulens.core.boxes import Floats
from insulens.core.disjoint_set import DisjointSet
from insulens.export.quantization.graph import QuantizationGraph

_MIN_RELATIVE_MAGNITUDE = 0.25
"""A fraction of the median over channels. A channel can be inactive only during calibration."""


def compute_gains(graph: QuantizationGraph, ranges: Mapping[str, Floats]) -> dict[str, Floats]:
    """Compute the equalization gains.

    Args:
        graph: The graph that contains the activations.
        ranges: For each activation, the 2×C minimum and maximum values of its channels.

    Returns:
        The C gains of each activation. A gain that cannot be applied or inverted is 1.
    """
    magnitudes = {name: np.abs(bounds).max(axis=0) for name, bounds in ranges.items()}
    channel_counts = {name: len(magnitude) for name, magnitude in magnitudes.items()}
    group_ids = _group_tied_channels(graph, channel_counts)
    channel_count = sum(channel_counts.values())
    max_magnitudes, is_fixed = np.zeros(channel_count), np.zeros(channel_count, bool)
    convolution_outputs = {
        graph.get_fused_output(node) for node in graph.nodes if graph.is_static_convolution(node)
    }
    for name, magnitude in magnitudes.items():
        min_magnitude = max(_MIN_RELATIVE_MAGNITUDE * np.median(magnitude), 1e-6)
        np.maximum.at(max_magnitudes, group_ids[name], magnitude.clip(min_magnitude))
        can_apply = name in convolution_outputs or name in graph.passthrough_inputs
        can_invert = all(
            graph.is_static_convolution(node) or node.output[0] in graph.passthrough_inputs
            for node in graph.consumers[name]
        )
        is_fixed[group_ids[name]] |= not (can_apply and can_invert)
    # An exponent of -0.5 is more accurate than -1: tied channels have different magnitudes.
    return {
        name: np.where(is_fixed[ids], 1, max_magnitudes[ids] ** -0.5)
        for name, ids in group_ids.items()
    }


def apply_gains(graph: QuantizationGraph, node: NodeProto, gains: Mapping[str, Floats]) -> None:
    """Make the convolution `node` invert its input's `gains` and apply its output's `gains`.

    `node` gets new initializers, because other nodes can share the current ones.
    """
    weights = graph.initializers[node.input[1]]
    bias = graph.initializers[node.input[2]] if len(node.input) > 2 else np.zeros(len(weights))
    if (input_gains := gains.get(node.input[0])) is not None:
        gains_by_group = input_gains.reshape(-1, weights.shape[1], 1, 1)
        weights = weights / gains_by_group.repeat(len(weights) // len(gains_by_group), axis=0)
    if (output_gains := gains.get(graph.get_fused_output(node))) is not None:
        weights, bias = weights * output_gains[:, None, None, None], bias * output_gains
    node.input[1:] = [
        graph.add_initializer(f"{node.name}/weights", weights),
        graph.add_initializer(f"{node.name}/bias", bias),
    ]


def _group_tied_channels(
    graph: QuantizationGraph, channel_counts: Mapping[str, int]
) -> dict[str, np.ndarray]:
    """Return each activation's group id per channel. The channels of a group need equal gains."""
    ends = np.cumsum(list(channel_counts.values()))
    channel_ids = dict(zip(channel_counts, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    groups = DisjointSet(int(ends[-1]))
    for name, input_names in graph.passthrough_inputs.items():
        # The reshape gives one row for each input of an Add, and a single row for a Concat.
        input_ids = np.concatenate([channel_ids[input_name] for input_name in input_names])
        for row in input_ids.reshape(-1, channel_counts[name]).tolist():
            for input_id, output_id in zip(row, channel_ids[name].tolist(), strict=True):
                groups.merge_into(input_id, output_id)
    group_ids = np.asarray(groups.get_component_ids())
    return {name: group_ids[ids] for name, ids in channel_ids.items()}
