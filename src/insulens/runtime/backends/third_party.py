"""An adapter for detectors exported by Ultralytics, YOLOv5 or YOLOv7."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from insulens.core.boxes import Floats, Image, compute_sizes
from insulens.core.model_card import InferenceSizes, ModelCard, assign_roles
from insulens.core.view import PADDING_GRAY, STRIDE
from insulens.runtime.backends.devices import InferenceFunction
from insulens.runtime.backends.onnx_header import Header, Shape, TensorInfo
from insulens.runtime.backends.output_decoders import (
    ANCHOR_LAYOUT,
    OutputLayout,
    find_matching_layouts,
)
from insulens.runtime.backends.protocol import NetworkOutput
from insulens.system.errors import InsulensError

_INPUT_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_TASK_DESCRIPTIONS = {
    "segment": "segmentation",
    "classify": "classification",
    "obb": "rotated-box",
}
_MAX_INPUT_SIDE = 8192
_MIN_END_TO_END_SIDE = 128
"""An end-to-end graph selects the top 300 anchors, and fails on a canvas that has fewer."""


class ThirdPartyAdapter:
    """The preprocessing, output decoding and model card inferred from a model's header.

    Args:
        header: The model's metadata, inputs and outputs.
        name: The name for the model card.
        run_model: Called once, and only if the declared output shape is ambiguous.
    """

    def __init__(self, header: Header, name: str, run_model: InferenceFunction) -> None:
        metadata = header.metadata
        if (task := metadata.get("task", "detect")) != "detect":
            description = _TASK_DESCRIPTIONS.get(task, task)
            raise InsulensError(f"the file is a {description} model: use a detection model")
        image_input = _get_image_input(header.inputs)
        batch_size, _, height, width = image_input.shape
        self._dtype, self._batch_size = _INPUT_DTYPES[image_input.onnx_type], batch_size or 1
        self._stride = max(_parse_pixel_sizes(metadata, "stride", STRIDE))
        export_size = _parse_pixel_sizes(metadata, "imgsz", 640)
        size = width or export_size[-1], height or export_size[0]
        self.canvas = size if height or width else None
        classes = _parse_class_names(metadata)

        self._layout, shape = ANCHOR_LAYOUT, header.outputs[0].shape
        is_dynamic = None in shape or not shape
        if is_dynamic and len(find_matching_layouts(metadata, shape, len(classes))) != 1:
            blank_canvas = np.full((size[1], size[0], 3), PADDING_GRAY, np.uint8)
            shape = run_model(self.preprocess_canvas(blank_canvas))[0].shape
        self._layout = _select_layout(metadata, shape, len(classes))
        self.stretch = self._layout.stretch
        if self.stretch:
            self.canvas = size
        self.card = ModelCard(
            name=name,
            classes=classes,
            roles=assign_roles(classes),
            sizes=InferenceSizes(whole=max(size), tile=max(size), overview=max(size)),
            suppression="none" if self._layout.is_end_to_end else "nms",
            terms=metadata.get("license", ""),
        )

    def preprocess_canvas(self, canvas: Image) -> Floats:
        """Convert the H×W×3 uint8 `canvas` to the model's N×3×H×W input, scaled to 0..1.

        Padding is added at the right and bottom, so box coordinates are unaffected.
        """
        height, width = input_size = canvas.shape[:2]
        if not self.canvas:
            min_side = _MIN_END_TO_END_SIDE if self._layout.is_end_to_end else 0
            input_size = tuple(max(side + -side % self._stride, min_side) for side in input_size)
        tensor = np.empty((self._batch_size, 3, *input_size), np.float32)
        if tensor.shape != (1, 3, height, width):
            tensor.fill(PADDING_GRAY / 255)
        for plane, channel in zip(tensor[0], cv2.split(canvas), strict=True):
            np.divide(channel, np.float32(255), out=plane[:height, :width])
        return tensor.astype(self._dtype, copy=False)

    def decode_outputs(self, outputs: Sequence[Floats]) -> NetworkOutput:
        """Decode the first image of `outputs[0]` into scores and xyxy boxes in canvas pixels."""
        output = outputs[0][0].astype(np.float32, copy=False)
        boxes, scores, _ = self._layout.decode_output(output, len(self.card.classes))
        if self.stretch and self.canvas:
            boxes = boxes * np.tile(self.canvas, 2)
        # YOLO26 can predict a negative width or height.
        is_valid = (compute_sizes(boxes) > 0).all(axis=1)
        return NetworkOutput(boxes[is_valid], scores[is_valid])


def _get_image_input(inputs: list[TensorInfo]) -> TensorInfo:
    shape = inputs[0].shape
    is_nchw_rgb = len(shape) == 4 and shape[1] in (3, None) and shape[3] != 3
    if len(inputs) > 1 or not is_nchw_rgb or inputs[0].onnx_type not in _INPUT_DTYPES:
        signature = ", ".join(f"{tensor.name} {_format_shape(tensor.shape)}" for tensor in inputs)
        raise InsulensError(
            f"the model's inputs are {signature}: expected one N×3×H×W floating-point image input"
        )
    return inputs[0]


def _select_layout(metadata: Mapping[str, str], shape: Shape, class_count: int) -> OutputLayout:
    layouts = find_matching_layouts(metadata, shape, class_count)
    if not layouts:
        raise InsulensError(
            f"output shape {_format_shape(shape)} matches no supported layout for the model's "
            f"metadata and {class_count} class names: export a detection model with its tool's "
            "default settings (YOLOv7: --grid, without --end2end)"
        )
    if len(layouts) > 1:
        descriptions = " or ".join(layout.description for layout in layouts)
        raise InsulensError(
            f"output shape {_format_shape(shape)} is ambiguous ({descriptions}): set `end2end` in "
            "the model's metadata to True for end-to-end detections, or to False otherwise"
        )
    return layouts[0]


def _parse_class_names(metadata: Mapping[str, str]) -> tuple[str, ...]:
    if "names" not in metadata:
        raise InsulensError(
            "the model has no class names: add them in Python with onnx.helper.set_model_props("
            """model, {"names": "['insulator', ...]"}), in class id order"""
        )
    names = _parse_literal(metadata["names"])
    if isinstance(names, dict):
        names_by_id = {str(class_id): name for class_id, name in names.items()}
        names = [names_by_id.get(str(class_id)) for class_id in range(len(names))]
    if not isinstance(names, list | tuple) or not names or None in names:
        raise _build_metadata_error("names", "a list of names, or a mapping from 0, 1... to names")
    classes = tuple(str(name) for name in names)
    if len(set(classes)) < len(classes):
        raise _build_metadata_error("names", "a unique name for each class")
    return classes


def _parse_pixel_sizes(metadata: Mapping[str, str], key: str, default: int) -> Sequence[int]:
    value = _parse_literal(metadata[key]) if key in metadata else default
    sizes: Any = value if isinstance(value, list | tuple) and value else [value]
    if not all(isinstance(size, int | float) and 1 <= size <= _MAX_INPUT_SIDE for size in sizes):
        raise _build_metadata_error(key, f"sizes from 1 to {_MAX_INPUT_SIDE} pixels")
    return [int(size) for size in sizes]


def _parse_literal(text: str) -> Any:
    """Return the value of the Python literal `text`, or None if `text` is not a literal."""
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def _build_metadata_error(key: str, expected: str) -> InsulensError:
    return InsulensError(f"invalid `{key}` in the model's metadata: expected {expected}")


def _format_shape(shape: Shape) -> str:
    return "×".join("?" if size is None else str(size) for size in shape)
