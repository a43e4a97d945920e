"""Factories for minimal ONNX models in third-party layouts and in the insulens layout."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from insulens.core.model_card import CARD_KEY, ModelCard, assign_roles

CLASS_NAMES = ("insulator", "breakage", "flashover")


def build_ultralytics_metadata(classes=3, **overrides):
    """Return Ultralytics 8.4 metadata. An override of None omits the key, as older versions do."""
    metadata = {
        "description": "Ultralytics YOLOv8n model trained on /data/rtdetr/data.yaml",
        "stride": "32",
        "task": "detect",
        "head": "Detect",
        "imgsz": "[64, 96]",
        "names": str(dict(enumerate(CLASS_NAMES[:classes]))),
        "args": "{'data': PosixPath('data.yaml'), 'nms': None, 'dynamic': False}",
        "end2end": "False",
    }
    return {key: value for key, value in (metadata | overrides).items() if value is not None}


def write_third_party_model(
    path, output, metadata, shape=(1, 3, 64, 96), half=False, declared_shape=None
):
    """Write a model whose outputs are the constant `output` and a copy of its input."""
    element_type = TensorProto.FLOAT16 if half else TensorProto.FLOAT
    batch = max(shape[0], 1) if isinstance(shape[0], int) else 1
    outputs = np.stack([output] * batch).astype(np.float16 if half else np.float32)
    graph = helper.make_graph(
        [
            helper.make_node("Reshape", ["stored", "shape"], ["output0"]),
            helper.make_node("Identity", ["images"], ["echo"]),
        ],
        "third_party",
        [helper.make_tensor_value_info("images", element_type, shape)],
        [
            helper.make_tensor_value_info("output0", element_type, declared_shape or outputs.shape),
            helper.make_tensor_value_info("echo", element_type, shape),
        ],
        [
            numpy_helper.from_array(outputs.ravel(), "stored"),
            numpy_helper.from_array(np.array(outputs.shape), "shape"),
        ],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    return _save_model(model, metadata, path)


def write_insulens_model(path, operator="Sigmoid"):
    """Write a model whose only box is the canvas, with scores `operator`(channel means)."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 18]>
        means (uint8[1, H, W, 3] canvas)
        => (float[1, 1, 4] boxes, float[1, 1, 3] scores, float[1, 3, H, W] features)
        <int64[2] sides = {{1, 2}}, int64[3] row = {{1, 1, -1}}, int64[4] order = {{0, 0, 2, 1}},
         float[1, 1, 4] far = {{0, 0, 1, 1}}, float white = {{255}}>
        {{
            bytes = Cast <to = 1> (canvas)
            rgb = Div (bytes, white)
            features = Transpose <perm = [0, 3, 1, 2]> (rgb)
            mean = ReduceMean (rgb, sides)
            logits = Reshape (mean, row)
            scores = {operator} (logits)
            shape = Shape (canvas)
            lengths = Gather (shape, order)
            corners = Cast <to = 1> (lengths)
            boxes = Mul (corners, far)
        }}""")
    card = ModelCard(name="means", classes=CLASS_NAMES, roles=assign_roles(CLASS_NAMES))
    return _save_model(model, {CARD_KEY: card.to_json()}, path)


def _save_model(model, metadata, path):
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path
