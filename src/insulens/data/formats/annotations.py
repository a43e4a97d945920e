"""The output types of the format readers, and their validation and conversion to a `Sample`."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from insulens.core.boxes import Rect
from insulens.data.diagnostics import AnnotationError, Diagnostic, DiagnosticKind
from insulens.data.formats.file_index import FileIndex, describe_unmatched
from insulens.data.sample import IGNORE_LABEL, Sample

type LabelFileMatches = list[tuple[Path, list[Path]]]
"""Label files, each with the photos that its name matches: exactly one in a valid dataset."""
_CLIP_TOLERANCE_PIXELS = 0.5
"""A box that exceeds its photo by at most this distance is clipped without a diagnostic."""
_ASPECT_RATIO_TOLERANCE = 0.01


class Annotation(NamedTuple):
    """One annotated object."""

    label: str
    box: Rect
    line: int | None = None
    crowd: bool = False
    difficult: bool = False
    is_polygon: bool = False
    """Whether `box` is the bounding box of a polygon or of a rotated box."""
    entry: str = ""
    """Identifies the object in a file whose line numbers are uninformative."""


@dataclass(slots=True)
class ImageAnnotations:
    """The annotations of one photo in one label file."""

    file: Path
    annotations: list[Annotation] = field(default_factory=list)
    declared_size: tuple[float, float] | None = None
    """The photo's width and height according to `file`."""
    is_normalized: bool = False
    """Whether the coordinates are fractions of the photo's width and height."""
    is_invalid: bool = False
    has_omitted_shapes: bool = False
    """Whether `file` has shapes that are not areas. Without boxes, the photo is not healthy."""
    image_id: int | str | None = None


@dataclass(slots=True)
class DatasetAnnotations:
    """The result of a format reader."""

    by_photo: dict[Path, list[ImageAnnotations]] = field(default_factory=dict)
    classes: Sequence[str] | None = None
    """None if no file declares them."""
    splits: dict[str, list[Path]] | None = None
    """If None, the splits are inferred from list files and directory names."""
    category_ids: dict[str, dict[int, str]] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def iter_annotations(self) -> Iterator[Annotation]:
        for records in self.by_photo.values():
            for record in records:
                yield from record.annotations


def compute_bounding_box(xs: Sequence[float], ys: Sequence[float]) -> Rect:
    if not math.isfinite(sum(xs) + sum(ys)):
        raise AnnotationError("a coordinate is NaN or infinite: draw the box again")
    return min(xs), min(ys), max(xs), max(ys)


def validate_corners(x1: float, y1: float, x2: float, y2: float) -> Rect:
    """Return the box, if (`x1`, `y1`) is its top left corner and all values are finite."""
    if x2 < x1 or y2 < y1:
        raise AnnotationError("the box's width or height is negative: draw it again")
    return compute_bounding_box((x1, x2), (y1, y2))


def rotate_box(box: Rect, degrees: float) -> Rect:
    """Return the bounding box of `box` after a rotation about its center."""
    if not math.isfinite(degrees):
        raise AnnotationError("the rotation is NaN or infinite: draw the box again")
    x1, y1, x2, y2 = box
    cos, sin = (
        abs(round(function(math.radians(degrees)), 12)) for function in (math.cos, math.sin)
    )
    x, y, half_width, half_height = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
    dx, dy = half_width * cos + half_height * sin, half_width * sin + half_height * cos
    return x - dx, y - dy, x + dx, y + dy


def read_label_files(
    matches: LabelFileMatches, parse_file: Callable[[ImageAnnotations, list[Diagnostic]], None]
) -> DatasetAnnotations:
    """Read label files that each describe one photo. `parse_file` fills in its first argument."""
    result = DatasetAnnotations()
    diagnostics = result.diagnostics
    for file, photos in matches:
        if len(photos) != 1:
            diagnostics.append(describe_unmatched(file.stem, photos, file))
            for photo in photos:
                result.by_photo.setdefault(photo, []).append(
                    ImageAnnotations(file, is_invalid=True)
                )
            continue
        record, start = ImageAnnotations(file), len(diagnostics)
        try:
            parse_file(record, diagnostics)
        except AnnotationError as error:
            diagnostics.append(error.to_diagnostic(file))
        record.is_invalid = _has_error(diagnostics[start:])
        result.by_photo.setdefault(photos[0], []).append(record)
    return result


def match_label_files(file_index: FileIndex, candidates: Iterable[Path]) -> LabelFileMatches:
    """Return the label files among `candidates`, each with the photos that its name matches.

    A file that matches no photo is included if another file in its directory matches one.
    """
    matches = [(file, file_index.match_label_file(file)) for file in candidates]
    directories = {file.parts[:-1] for file, photos in matches if photos}
    return [(file, photos) for file, photos in matches if file.parts[:-1] in directories]


def build_sample(
    photo: Path,
    size: tuple[int, int],
    records: list[ImageAnnotations],
    diagnostics: list[Diagnostic],
) -> Sample | None:
    """Merge the `records` of `photo`, or return None and add the cause to `diagnostics`."""
    if any(record.is_invalid for record in records):
        return None
    start = len(diagnostics)
    unique_annotations: dict[tuple[str, Rect], Annotation] = {}
    for record in records:
        scale = _compute_scale(record, photo, size, diagnostics)
        if scale is None:
            return None
        for annotation in _convert_to_pixels(record, scale, size, diagnostics):
            key = annotation.label, annotation.box
            if unique_annotations.setdefault(key, annotation) is not annotation:
                message = "a repeated box is counted once"
                diagnostics.append(_build_diagnostic(record, annotation, "repaired", message))
    if _has_error(diagnostics[start:]):
        return None
    annotations = unique_annotations.values()
    if not annotations and any(item.annotations or item.has_omitted_shapes for item in records):
        message = "none of its shapes has an area: draw them again"
        diagnostics.append(Diagnostic("omitted", photo, message))
        return None
    return Sample(
        photo,
        *size,
        np.array([annotation.box for annotation in annotations], float).reshape(-1, 4),
        np.array([annotation.label for annotation in annotations], str),
        np.array([item.crowd or item.label == IGNORE_LABEL for item in annotations], bool),
        np.array([annotation.difficult for annotation in annotations], bool),
        image_id=records[0].image_id,
    )


def _has_error(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(diagnostic.kind == "error" for diagnostic in diagnostics)


def _compute_scale(
    record: ImageAnnotations, photo: Path, size: tuple[int, int], diagnostics: list[Diagnostic]
) -> tuple[float, float] | None:
    """Return the photo pixels per coordinate unit of `record`, or None if the sizes conflict."""
    if record.is_normalized:
        return size
    declared_size = record.declared_size
    if declared_size is None or not min(declared_size) > 0 or declared_size == size:
        return 1, 1
    (width, height), (declared_width, declared_height) = size, declared_size
    mismatch = (
        f"declares {declared_width:g}×{declared_height:g} for {photo.name}, "
        f"which is {width}×{height}"
    )
    scale = width / declared_width, height / declared_height
    if math.isclose(*scale, rel_tol=_ASPECT_RATIO_TOLERANCE):
        message = f"{mismatch}: its boxes are scaled to fit"
        diagnostics.append(Diagnostic("repaired", record.file, message))
        return scale
    transposed_scale = width / declared_height, height / declared_width
    if math.isclose(*transposed_scale, rel_tol=_ASPECT_RATIO_TOLERANCE):
        hint = "upright, so its EXIF orientation was ignored: label the upright photo"
    else:
        hint = "and has another aspect ratio: correct the size, or restore the labelled photo"
    diagnostics.append(Diagnostic("omitted", record.file, f"{mismatch} {hint}"))
    return None


def _convert_to_pixels(
    record: ImageAnnotations,
    scale: tuple[float, float],
    size: tuple[int, int],
    diagnostics: list[Diagnostic],
) -> Iterator[Annotation]:
    """Yield the valid annotations of `record`, scaled and clipped to the photo."""
    (scale_x, scale_y), (width, height) = scale, size

    def add_diagnostic(annotation: Annotation, kind: DiagnosticKind, message: str) -> None:
        diagnostics.append(_build_diagnostic(record, annotation, kind, message))

    for annotation in record.annotations:
        x1, y1, x2, y2 = annotation.box
        x1, y1, x2, y2 = x1 * scale_x, y1 * scale_y, x2 * scale_x, y2 * scale_y
        box = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
        if not annotation.label:
            add_diagnostic(annotation, "error", "its class has no name: give it one")
        elif x2 <= x1 or y2 <= y1:
            add_diagnostic(annotation, "omitted", "the box has no area: delete it")
        elif not record.is_normalized and max(annotation.box) < 1:
            add_diagnostic(annotation, "error", "the coordinates are normalized: write pixels")
        elif box[2] <= box[0] or box[3] <= box[1]:
            message = f"the box lies outside the {width}×{height} photo: draw it again"
            add_diagnostic(annotation, "error", message)
        else:
            if (overhang := max(-x1, -y1, x2 - width, y2 - height)) > _CLIP_TOLERANCE_PIXELS:
                message = f"the box is clipped: it extended {overhang:.1f} px outside the photo"
                add_diagnostic(annotation, "repaired", message)
            yield annotation._replace(box=box)


def _build_diagnostic(
    record: ImageAnnotations, annotation: Annotation, kind: DiagnosticKind, message: str
) -> Diagnostic:
    prefix = f"{annotation.entry}: " if annotation.entry else ""
    return Diagnostic(kind, record.file, prefix + message, annotation.line)
