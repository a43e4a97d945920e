"""The output layouts of third-party detectors: their decoders, and how to identify them."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from insulens.core.boxes import Floats, build_boxes_from_centers
from insulens.core.detections import MIN_SCORE
from insulens.runtime.backends.onnx_header import Shape
from insulens.runtime.backends.protocol import NetworkOutput
from insulens.system.errors import InsulensError

_DEFAULT_END_TO_END_ROW_COUNT = 300
"""An output with more rows is an end-to-end output only if the metadata declares it."""


class OutputLayout(NamedTuple):
    description: str
    decode_output: Callable[[Floats, int], NetworkOutput]
    """Takes the 2-D output for one image and the class count."""
    is_end_to_end: bool = False
    """Whether the model outputs one box for each object, so that it needs no NMS."""
    stretch: bool = False
    """Whether the image is stretched to the canvas and the boxes are normalized to 0..1."""


def _decode_anchor_columns(output: Floats, class_count: int) -> NetworkOutput:
    rows = output[:, output[4:].max(axis=0) >= MIN_SCORE].T
    return NetworkOutput(_convert_to_xyxy(rows), rows[:, 4:])


def _decode_objectness_rows(output: Floats, class_count: int) -> NetworkOutput:
    rows = output[output[:, 4] >= MIN_SCORE]
    return NetworkOutput(_convert_to_xyxy(rows), rows[:, 5:] * rows[:, 4:5])


def _decode_end_to_end_rows(output: Floats, class_count: int) -> NetworkOutput:
    rows = output[output[:, 4] >= MIN_SCORE]
    one_hot_classes = rows[:, 5:] == np.arange(class_count)
    if not one_hot_classes.any(axis=1).all():
        raise InsulensError(
            f"the last output column must contain class ids from 0 to {class_count - 1}: "
            "correct `names`, `end2end` or `head` in the model's metadata"
        )
    return NetworkOutput(rows[:, :4], one_hot_classes * rows[:, 4:5])


def _decode_rt_detr_queries(output: Floats, class_count: int) -> NetworkOutput:
    # Older exports have a score for each class; newer exports have one score and a class id. With
    # two classes both have six columns and the same metadata, but only class ids are integers.
    if output.shape[1] == 4 + class_count and (class_count != 2 or (output[:, 5] % 1).any()):
        return NetworkOutput(_convert_to_xyxy(output), output[:, 4:])
    boxes, scores, _ = _decode_end_to_end_rows(output, class_count)
    return NetworkOutput(_convert_to_xyxy(boxes), scores)


def _convert_to_xyxy(rows: Floats) -> Floats:
    return build_boxes_from_centers(rows[:, :2], rows[:, 2:4])


ANCHOR_LAYOUT = OutputLayout("one column per anchor", _decode_anchor_columns)
OBJECTNESS_LAYOUT = OutputLayout("rows with objectness", _decode_objectness_rows)
END_TO_END_LAYOUT = OutputLayout(
    "end-to-end detections", _decode_end_to_end_rows, is_end_to_end=True
)
RT_DETR_LAYOUT = OutputLayout(
    "RT-DETR queries", _decode_rt_detr_queries, is_end_to_end=True, stretch=True
)


def has_embedded_nms(metadata: Mapping[str, str]) -> bool:
    """Return whether the export arguments in `metadata` include `nms=True`."""
    # `args` can contain values that are not literals, such as paths, so it cannot be parsed.
    return bool(re.search(r"""['"]nms['"]:\s*[Tt]rue""", metadata.get("args", "")))


def find_matching_layouts(
    metadata: Mapping[str, str], shape: Shape, class_count: int
) -> list[OutputLayout]:
    """Return the layouts consistent with `metadata`, `class_count` and the output's `shape`."""
    if len(shape) != 3:
        return []
    _, row_count, column_count = shape
    # The description has the form "Ultralytics YOLOv10n model trained on PATH".
    architecture = metadata.get("head") or metadata.get("description", "").partition(" model")[0]
    architecture = architecture.casefold().replace("-", "")
    end_to_end_flag = metadata.get("end2end", "").casefold()
    if "rtdetr" in architecture:
        return [RT_DETR_LAYOUT] if column_count in (6, 4 + class_count) else []
    if end_to_end_flag == "true" or has_embedded_nms(metadata):
        return [END_TO_END_LAYOUT] if column_count == 6 else []
    if row_count == 4 + class_count and "task" in metadata:
        return [ANCHOR_LAYOUT]
    if "v10" in architecture and not end_to_end_flag:
        return [END_TO_END_LAYOUT] if column_count == 6 else []
    is_original_yolov5 = metadata.keys() == {"stride", "names"}
    may_be_end_to_end = (
        not end_to_end_flag
        and not is_original_yolov5
        and (row_count or 0) <= _DEFAULT_END_TO_END_ROW_COUNT
    )
    matches = {
        ANCHOR_LAYOUT: row_count == 4 + class_count,
        OBJECTNESS_LAYOUT: column_count == 5 + class_count,
        END_TO_END_LAYOUT: column_count == 6 and may_be_end_to_end,
    }
    return [layout for layout, is_match in matches.items() if is_match]
