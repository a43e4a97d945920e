"""COCO format: one JSON file per split, with boxes as (left, top, width, height) in pixels."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from insulens.core.boxes import Rect, compute_sizes
from insulens.data.dataset import SPLITS, extract_words, parse_split_name
from insulens.data.diagnostics import AnnotationError, Diagnostic
from insulens.data.formats.annotations import (
    Annotation,
    DatasetAnnotations,
    ImageAnnotations,
    compute_bounding_box,
    rotate_box,
    validate_corners,
)
from insulens.data.formats.file_index import FileIndex, describe_unmatched
from insulens.data.formats.text import convert_value, normalize_name, read_json
from insulens.data.sample import IGNORE_LABEL, Sample

_PREFIX_BYTES = 1 << 16
_KEY_PATTERN = re.compile(rb'"(images|annotations|categories|licenses)"\s*:\s*\[')


class _CocoImage(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _CocoCategory(msgspec.Struct):
    id: int | str
    name: str
    supercategory: str | None = None


class _CocoAnnotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: list[float] | None = None
    segmentation: Any = None
    iscrowd: bool | float | None = None
    difficult: bool | float | None = None
    attributes: Any = None


class _CocoFile(msgspec.Struct):
    images: list[_CocoImage]
    annotations: list[Any]
    categories: list[_CocoCategory]


def is_coco(file: Path) -> bool:
    """Test only the first 64 KiB of `file`, so that a truncated file is detected and reported."""
    with file.open("rb") as stream:
        prefix = stream.read(_PREFIX_BYTES)
    if prefix.lstrip().startswith(b"[") or b'"format_version"' in prefix[:200]:
        return False
    has_coco_name = not {"annotations", "instances"}.isdisjoint(extract_words(file.stem))
    return has_coco_name or bool(_KEY_PATTERN.search(prefix))


def read_annotations(file_index: FileIndex, files: list[Path]) -> DatasetAnnotations:
    result = DatasetAnnotations()
    classes: list[str] = []
    supercategories: set[str] = set()
    splits: dict[str, list[Path]] = {}
    # The COCO dataset has caption and keypoint files in the same directory.
    files = [file for file in files if file.stem.startswith("instances_")] or files
    for file in sorted(files, key=lambda file: _infer_split(file, file_index) is None):
        try:
            content = convert_value(read_json(file), _CocoFile, "not a COCO file")
            records = _parse_images(file, content, result.diagnostics)
        except AnnotationError as error:
            result.diagnostics.append(error.to_diagnostic(file))
            continue
        category_ids = {}
        for category in content.categories:
            classes.append(normalize_name(category.name))
            if category.supercategory != category.name:
                supercategories.add(normalize_name(category.supercategory or ""))
            if str(category.id).isdecimal():
                category_ids[int(category.id)] = classes[-1]
        split = _infer_split(file, file_index)
        for name in [split] if split else SPLITS:
            result.category_ids.setdefault(name, category_ids)
        # A file with the whole dataset often accompanies the files of its splits.
        assigned = set() if split else {photo for photos in splits.values() for photo in photos}
        for image, record in zip(content.images, records, strict=True):
            photos = file_index.resolve_reference(image.file_name, file)
            if len(photos) != 1:
                result.diagnostics.append(describe_unmatched(image.file_name, photos, file))
            elif photos[0] not in assigned:
                result.by_photo.setdefault(photos[0], []).append(record)
                if split:
                    splits.setdefault(split, []).extend(photos)
    unused_names = supercategories - {annotation.label for annotation in result.iter_annotations()}
    result.classes = [name for name in classes if name and name not in unused_names]
    result.splits = splits or None
    return result


def _infer_split(file: Path, file_index: FileIndex) -> str | None:
    if splits := [word for word in extract_words(file.stem) if word in SPLITS]:
        return splits[-1]
    return file_index.infer_split(file) or parse_split_name(file.parent.name)


def _parse_images(
    file: Path, content: _CocoFile, diagnostics: list[Diagnostic]
) -> list[ImageAnnotations]:
    """Return one record per image, in order. Ids are compared as text, as tools mix both types."""
    names = {str(category.id): normalize_name(category.name) for category in content.categories}
    records = {
        str(image.id): ImageAnnotations(
            file, declared_size=(image.width or 0, image.height or 0), image_id=image.id
        )
        for image in content.images
    }
    if len(records) < len(content.images) or len(names) < len(content.categories):
        raise AnnotationError("two images or two categories share an id: make the ids unique")
    for number, value in enumerate(content.annotations, 1):
        fields = value if isinstance(value, dict) else {}
        entry = f"annotation {fields['id']}" if "id" in fields else f"annotation number {number}"
        record = records.get(str(fields.get("image_id")).removesuffix(".0"))
        try:
            item = convert_value(value, _CocoAnnotation, "it is malformed")
            if record is None:
                raise AnnotationError(
                    f"no image has the id {item.image_id}: add the image or delete the annotation"
                )
            if (name := names.get(str(item.category_id))) is None:
                raise AnnotationError(f"category {item.category_id} has no name: add it")
            flags = bool(item.iscrowd), bool(item.difficult)
            box, rotation = _parse_box(item), _parse_rotation(item)
            box = rotate_box(box, rotation) if rotation else box
            is_polygon = bool(rotation) or not item.bbox
            record.annotations.append(Annotation(name, box, None, *flags, is_polygon, entry))
        except AnnotationError as error:
            diagnostics.append(Diagnostic("error", file, f"{entry}: {error}"))
            if record:
                record.is_invalid = True
    return list(records.values())


def _parse_box(item: _CocoAnnotation) -> Rect:
    if item.bbox and len(item.bbox) == 4:
        left, top, width, height = item.bbox
        return validate_corners(left, top, left + width, top + height)
    polygons = convert_value(item.segmentation or [], list[list[float]], "it has no bbox")
    values = [value for polygon in polygons for value in polygon]
    if item.bbox or len(values) < 6:
        raise AnnotationError("its bbox is not four numbers: write [left, top, width, height]")
    return compute_bounding_box(values[::2], values[1::2])


def _parse_rotation(item: _CocoAnnotation) -> float:
    """Return CVAT's `rotation` in degrees, or 0 for a mask, whose bounds include it."""
    is_rectangle = item.bbox and not isinstance(item.segmentation, dict)
    if not is_rectangle or not isinstance(item.attributes, dict):
        return 0
    return convert_value(item.attributes.get("rotation") or 0, float, "its rotation is invalid")


def get_photo_directory(split: str) -> str:
    return f"images/{split}"


def write_annotations(
    directory: Path, classes: Sequence[str], splits: Mapping[str, list[Sample]]
) -> None:
    (directory / "annotations").mkdir()
    category_ids = {name: category_id for category_id, name in enumerate(classes, 1)}
    for split, samples in splits.items():
        if any(IGNORE_LABEL in sample.labels for sample in samples):
            category_ids.setdefault(IGNORE_LABEL, len(classes) + 1)
        images = []
        annotations: list[dict[str, Any]] = []
        for image_id, sample in enumerate(samples, 1):
            images.append(_CocoImage(image_id, sample.path.name, sample.width, sample.height))
            for fields in _serialize_boxes(sample, category_ids):
                annotations.append({"id": len(annotations) + 1, "image_id": image_id, **fields})
        content = {
            "info": {"description": "Written by insulens", "version": "1"},
            "licenses": [],
            "categories": [_CocoCategory(category_ids[name], name, "") for name in category_ids],
            "images": images,
            "annotations": annotations,
        }
        path = directory / f"annotations/instances_{split}.json"
        path.write_bytes(msgspec.json.encode(content))


def _serialize_boxes(sample: Sample, category_ids: Mapping[str, int]) -> Iterator[dict[str, Any]]:
    boxes = np.hstack([sample.boxes[:, :2], compute_sizes(sample.boxes)])
    for index, box in enumerate(boxes.round(4).tolist()):
        yield {
            "category_id": category_ids[sample.labels[index]],
            "bbox": box,
            "segmentation": [],
            "area": box[2] * box[3],
            "iscrowd": int(sample.crowd[index]),
            **({"difficult": 1} if sample.difficult[index] else {}),
        }
