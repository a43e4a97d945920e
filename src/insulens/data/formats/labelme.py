"""LabelMe format: one JSON file per photo, with shapes in pixels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec

from insulens.core.boxes import Rect
from insulens.data.diagnostics import AnnotationError, Diagnostic
from insulens.data.formats.annotations import (
    Annotation,
    DatasetAnnotations,
    ImageAnnotations,
    LabelFileMatches,
    compute_bounding_box,
    read_label_files,
)
from insulens.data.formats.file_index import FileIndex
from insulens.data.formats.list_files import read_class_list
from insulens.data.formats.text import convert_value, normalize_name, read_json
from insulens.data.sample import IGNORE_LABEL, Sample

_LABELME_VERSION = "5.5.0"
_BACKGROUND_LABEL = "_background_"
_NON_AREA_SHAPE_TYPES = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: str
    points: Annotated[list[tuple[float, float]], msgspec.Meta(min_length=1)]
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: bool | float | None = None
    flags: dict[str, Any] | None = None


class _LabelMeFile(msgspec.Struct, rename="camel"):
    shapes: list[Any]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def is_labelme(file: Path) -> bool:
    return b'"shapes"' in file.read_bytes()


def read_annotations(file_index: FileIndex, matches: LabelFileMatches) -> DatasetAnnotations:
    # The file's stem takes priority, because `imagePath` is stale after both files are renamed.
    matches = [
        (file, photos if len(photos) == 1 else _resolve_image_path(file, file_index) or photos)
        for file, photos in matches
    ]
    result = read_label_files(matches, _parse_shapes)
    if class_list := read_class_list(file_index, result.diagnostics):
        result.classes = [name for name in class_list if name != _BACKGROUND_LABEL]
    return result


def _resolve_image_path(file: Path, file_index: FileIndex) -> list[Path]:
    try:
        return file_index.resolve_reference(_read_file(file).image_path or "", file)
    except AnnotationError:
        return []


def _read_file(file: Path) -> _LabelMeFile:
    return convert_value(read_json(file), _LabelMeFile, "not a LabelMe file")


def _parse_shapes(record: ImageAnnotations, diagnostics: list[Diagnostic]) -> None:
    """Read the shapes. As in LabelMe's exporters, equal labels and group ids form one object."""
    content = _read_file(record.file)
    record.declared_size = content.image_width or 0, content.image_height or 0
    instances: dict[tuple[str, str] | int, Annotation] = {}
    for number, value in enumerate(content.shapes, 1):
        entry = f"shape {number}"
        try:
            shape = convert_value(value, _Shape, "it is malformed")
            label, box = normalize_name(shape.label), _parse_box(shape)
        except AnnotationError as error:
            diagnostics.append(Diagnostic("error", record.file, f"{entry}: {error}"))
            continue
        if label == _BACKGROUND_LABEL:
            continue
        if shape.shape_type in _NON_AREA_SHAPE_TYPES:
            message = f"{entry}: a {shape.shape_type} has no area: draw a rectangle or a polygon"
            diagnostics.append(Diagnostic("omitted", record.file, message))
            record.has_omitted_shapes = True
            continue
        is_grouped = shape.group_id not in (None, "") and label != IGNORE_LABEL
        key = (label, str(shape.group_id)) if is_grouped else number
        if previous := instances.get(key):
            coordinates = previous.box + box
            box = compute_bounding_box(coordinates[::2], coordinates[1::2])
        flags = shape.flags or {}
        instances[key] = Annotation(
            label,
            box,
            crowd=bool(flags.get("iscrowd")),
            difficult=bool(shape.difficult or flags.get("difficult")),
            is_polygon=shape.shape_type not in ("rectangle", "circle"),
            entry=entry,
        )
    record.annotations = list(instances.values())


def _parse_box(shape: _Shape) -> Rect:
    if shape.shape_type == "circle" and len(shape.points) == 2:
        (x, y), radius = shape.points[0], math.dist(*shape.points)
        return compute_bounding_box((x - radius, x + radius), (y - radius, y + radius))
    return compute_bounding_box([x for x, _ in shape.points], [y for _, y in shape.points])


def get_photo_directory(split: str) -> str:
    return f"images/{split}"


def write_annotations(
    directory: Path, classes: Sequence[str], splits: Mapping[str, list[Sample]]
) -> None:
    """Write each label file beside its photo, where LabelMe looks for it."""
    for sample in (sample for samples in splits.values() for sample in samples):
        content: dict[str, Any] = {
            "version": _LABELME_VERSION,
            "flags": {},
            "shapes": list(_serialize_shapes(sample)),
            "imagePath": sample.path.name,
            "imageData": None,
            "imageHeight": sample.height,
            "imageWidth": sample.width,
        }
        (directory / sample.path.with_suffix(".json")).write_bytes(msgspec.json.encode(content))
    (directory / "labels.txt").write_text("".join(f"{name}\n" for name in classes), "utf-8")


def _serialize_shapes(sample: Sample) -> Iterator[dict[str, Any]]:
    for index, box in enumerate(sample.boxes.round(4).tolist()):
        flags = {"iscrowd": sample.crowd[index], "difficult": sample.difficult[index]}
        yield {
            "label": str(sample.labels[index]),
            "points": [box[:2], box[2:]],
            "group_id": None,
            "shape_type": "rectangle",
            "flags": {name: True for name, is_set in flags.items() if is_set},
        }
