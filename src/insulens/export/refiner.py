"""Export of a large network as the refiner of another model; see `runtime.refinement`."""

import logging
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from insulens.core.model_card import CARD_KEY, ModelCard
from insulens.export.to_onnx import trace_network
from insulens.nn.network import Network
from insulens.runtime.backends.refiner_trailer import split_refiner

_MIN_HALF_PRECISION_SIZE = 4096


class Cascade(NamedTuple):
    """A serialized refiner, and the card that was calibrated with it."""

    refiner_bytes: bytes
    card: ModelCard


def serialize_refiner(network: Network) -> bytes:
    """Return `network` as an ONNX model with INT8 matrix products and float16 storage."""
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "refiner.onnx")
        logging.disable(logging.WARNING)  # The quantizer logs advice through the root logger.
        try:
            # With 8-bit weights, the products saturate on x86 processors without VNNI.
            quantize_dynamic(
                trace_network(network), path, ["MatMul"], per_channel=True, reduce_range=True
            )
        finally:
            logging.disable(logging.NOTSET)
        model = onnx.load(path)
    _store_weights_as_float16(model.graph)
    return model.SerializeToString()


def read_cascade(weights_path: Path, card: ModelCard) -> Cascade | None:
    """Return the refiner of the safetensors model `weights_path`, whose card is `card`.

    A refiner is stored only in the ONNX file of the same name. None if there is no such file, or
    if it has no refiner or belongs to another model.
    """
    onnx_path = weights_path.with_suffix(".onnx")
    if not onnx_path.is_file():
        return None
    model_bytes, refiner_bytes = split_refiner(onnx_path.read_bytes())
    if not refiner_bytes:
        return None
    metadata = {item.key: item.value for item in onnx.load_from_string(model_bytes).metadata_props}
    onnx_card = ModelCard.from_json(metadata[CARD_KEY])
    is_same_model = (onnx_card.name, onnx_card.dataset_fingerprint, onnx_card.network) == (
        card.name,
        card.dataset_fingerprint,
        card.network,
    )
    return Cascade(refiner_bytes, onnx_card) if is_same_model else None


def _store_weights_as_float16(graph: onnx.GraphProto) -> None:
    """Halve the large float32 initializers. The runtime folds the casts when it loads `graph`."""
    for tensor in graph.initializer:
        values, name = numpy_helper.to_array(tensor), tensor.name
        if values.dtype == np.float32 and values.size >= _MIN_HALF_PRECISION_SIZE:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}_half"))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)
