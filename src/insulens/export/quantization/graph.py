"""An editable ONNX graph, with the selection of the convolutions and activations to quantize."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from insulens.core.boxes import Floats
from insulens.export.folding import remove_unused_constants

_SCALED_FEATURES = "features_with_gains"
"""The name of the `features` output before the equalization gains are divided out."""


class QuantizationGraph:
    """A copy of the nodes and initializers of `model`, which is not modified."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self.initializers = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer
        }
        self.nodes: list[NodeProto] = []
        self.consumers: dict[str, list[NodeProto]] = defaultdict(list)
        """The nodes that read each tensor."""
        for node in map(copy.deepcopy, model.graph.node):
            # The exporter deduplicates equal initializers and aliases them with Identity nodes.
            if node.op_type == "Identity" and node.input[0] in self.initializers:
                self.initializers[node.output[0]] = self.initializers[node.input[0]]
                continue
            for names in (node.input, node.output):
                names[:] = [_SCALED_FEATURES if name == "features" else name for name in names]
            self.nodes.append(node)
            for name in node.input:
                self.consumers[name].append(node)

        # The first convolution is faster in float, and the head's output convolutions feed the
        # float decoder.
        self.quantized_convolutions = [
            node
            for node in list(filter(self.is_static_convolution, self.nodes))[1:]
            if self.consumers[node.output[0]][0].op_type != "Transpose"
        ]
        self.quantized_activations = dict.fromkeys(
            name
            for node in self.quantized_convolutions
            for name in (node.input[0], self.get_fused_output(node))
        )
        """The tensor names, as an ordered set."""
        self.passthrough_inputs: dict[str, list[str]] = {}
        """The inputs of each quantized activation that an Add, Concat or Resize node produces."""
        for node in self.nodes:
            input_names = node.input[:1] if node.op_type == "Resize" else node.input[:]
            is_channel_concat = node.op_type == "Concat" and node.attribute[0].i == 1
            is_passthrough = is_channel_concat or node.op_type in ("Add", "Resize")
            if is_passthrough and self.quantized_activations.keys() >= set(input_names):
                self.quantized_activations[node.output[0]] = None
                self.passthrough_inputs[node.output[0]] = input_names

    def is_static_convolution(self, node: NodeProto) -> bool:
        """Return whether `node` is a convolution whose weights are an initializer."""
        return node.op_type == "Conv" and node.input[1] in self.initializers

    def get_fused_output(self, convolution: NodeProto) -> str:
        """Return the output name of `convolution`, or of its only consumer if that is a ReLU."""
        consumers = self.consumers[convolution.output[0]]
        has_relu = [node.op_type for node in consumers] == ["Relu"]
        return (consumers[0] if has_relu else convolution).output[0]

    def add_initializer(self, name: str, values: Any, dtype: type = np.float32) -> str:
        """Store `values` as the initializer `name`, and return `name`."""
        self.initializers[name] = np.asarray(values, dtype)
        return name

    def build_model(self, nodes: list[NodeProto], gains: Mapping[str, Floats]) -> onnx.ModelProto:
        """Return a model of `nodes`, with the `features` output divided by its entry in `gains`."""
        feature_gains = np.reshape(gains.get(_SCALED_FEATURES, 1), (-1, 1, 1))
        gains_name = self.add_initializer("feature_gains", feature_gains)
        output_node = helper.make_node("Div", [_SCALED_FEATURES, gains_name], ["features"])
        model = copy.deepcopy(self._model)
        graph = model.graph
        del graph.node[:], graph.initializer[:]
        graph.node.extend([*nodes, output_node])
        graph.initializer.extend(
            numpy_helper.from_array(values, name) for name, values in self.initializers.items()
        )
        remove_unused_constants(graph)
        return model
