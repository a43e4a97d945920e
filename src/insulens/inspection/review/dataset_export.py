"""Export of a fully or partly reviewed inspection as a dataset for fine-tuning."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from insulens.core.boxes import Rect, compute_ioa
from insulens.core.records import Detection, convert_from_records
from insulens.data.io.model_labels import get_frame_path
from insulens.data.io.writer import DatasetItem, write_dataset
from insulens.data.sample import IGNORE_LABEL, Sample
from insulens.inspection.aggregation.result import InspectionResult, PhotoSummary
from insulens.inspection.reporting.source_images import read_source_frame, verify_source_file
from insulens.system.errors import InsulensError, UnreadableError
from insulens.system.filesystem import prepare_output_directory

logger = logging.getLogger(__name__)
_MIN_OVERLAP = 0.5
"""A finding is on a string if the string's box covers this fraction of the finding's box."""


def export_reviewed_photos(result: InspectionResult, dataset_directory: Path) -> int:
    """Write the reviewed parts of `result` as a YOLO dataset, and return its photo count.

    A photo that was reviewed in full is labelled in full. In any other photo, an insulator string
    is labelled if it has no open finding, and either a decided one or a signed-off tower. The
    remainder of such a photo becomes ignore regions, because an undetected defect there would
    otherwise be trained as background.

    Raises:
        InsulensError: Nothing is reviewed, or the user has changed an earlier export.
    """
    # Duplicate files have the same image id and decisions, and are exported once.
    exports: dict[str, tuple[PhotoSummary, list[Detection]]] = {}
    errors: list[UnreadableError] = []
    signed_off_ids = {key for site in result.sites if site.sign_off for key in site.photo_ids}
    uncertain_boxes = _find_uncertain_boxes(result)
    for key, summary in result.photos.items():
        # These marks set a photo aside without stating what it shows.
        if summary.error is not None or summary.mark in ("no_insulator", "retake"):
            continue
        photo = result.flight.photos[key]
        labels = _label_photo(result, summary, key in signed_off_ids, uncertain_boxes[key])
        if labels is not None:
            try:
                verify_source_file(photo)
                exports[photo.observation.image_id] = summary, labels
            except UnreadableError as error:
                errors.append(error)
    if not exports:
        raise (
            errors[0]
            if errors
            else InsulensError(
                "nothing has been reviewed: confirm or reject findings in `insulens review`"
            )
        )
    for source_error in errors:
        logger.warning("A reviewed photo is not exported: %s", source_error)
    used_labels = [row.label for _, rows in exports.values() for row in rows]
    classes = dict.fromkeys([*result.settings.classes, *result.defect_classes, *used_labels])
    classes.pop(IGNORE_LABEL, None)
    prepare_output_directory(dataset_directory, "review")
    items = (_build_item(result, *export) for export in exports.values())
    write_dataset(dataset_directory, tuple(classes), items)
    return len(exports)


def _label_photo(
    result: InspectionResult,
    summary: PhotoSummary,
    is_signed_off: bool,
    uncertain_boxes: list[Rect],
) -> list[Detection] | None:
    """Return the labels and the ignore regions of a photo, or None if none of it is reviewed."""
    by_verdict: dict[str, list[Detection]] = {"open": [], "confirmed": [], "rejected": []}
    for finding in map(result.findings.__getitem__, summary.finding_ids):
        by_verdict[finding.verdict] += [
            Detection(finding.label, 1.0, occurrence.box)
            for occurrence in finding.occurrences
            if occurrence.photo_id == summary.id and not occurrence.is_weak
        ]
    confirmed, decided = by_verdict["confirmed"], by_verdict["confirmed"] + by_verdict["rejected"]
    strings, regions = summary.objects, list(uncertain_boxes)
    if not summary.reviewed:
        strings = [
            string
            for string in summary.objects
            if (is_signed_off or _count_contained(decided, string))
            and not _count_contained(by_verdict["open"], string)
        ]
        if not strings and not decided:
            return None
        unreviewed = [
            *by_verdict["open"],
            *(string for string in summary.objects if string not in strings),
            *(row for row in summary.borderline_detections if not _count_contained(decided, row)),
        ]
        photo_rect = (0, 0, summary.width or 0, summary.height or 0)
        regions += subtract_boxes(photo_rect, [row.box for row in strings + decided])
        regions += [row.box for row in unreviewed]
    ignored = [Detection(IGNORE_LABEL, 1.0, box) for box in _remove_contained_boxes(regions)]
    return [*strings, *confirmed, *ignored]


def _find_uncertain_boxes(result: InspectionResult) -> dict[str, list[Rect]]:
    """Return, by photo id, where a defect from other views is undetected or only weakly so."""
    boxes = defaultdict(list)
    for finding in result.active_findings:
        for view in finding.missed_views:
            boxes[view.photo_id].append(view.box)
        for occurrence in finding.occurrences:
            if occurrence.is_weak:
                boxes[occurrence.photo_id].append(occurrence.box)
    return boxes


def _count_contained(detections: list[Detection], container: Detection) -> int:
    overlaps = compute_ioa(convert_from_records(detections).boxes, np.array([container.box]))
    return int((overlaps >= _MIN_OVERLAP).sum())


def subtract_boxes(rect: Rect, holes: Sequence[Rect]) -> list[Rect]:
    """Cover `rect` minus `holes` with maximal rectangles, which may overlap each other."""
    remainder = [rect]
    for hole in holes:
        pieces = [piece for part in remainder for piece in _split_around(part, hole)]
        remainder = _remove_contained_boxes(pieces)
    return remainder


def _split_around(rect: Rect, hole: Rect) -> Iterator[Rect]:
    (x1, y1, x2, y2), (left, top, right, bottom) = rect, hole
    if left >= x2 or right <= x1 or top >= y2 or bottom <= y1:
        yield rect
        return
    sides = (x1, y1, left, y2), (right, y1, x2, y2), (x1, y1, x2, top), (x1, bottom, x2, y2)
    yield from (side for side in sides if side[2] - side[0] >= 1 and side[3] - side[1] >= 1)


def _remove_contained_boxes(boxes: list[Rect]) -> list[Rect]:
    boxes = list(dict.fromkeys(boxes))
    array = np.reshape(boxes, (-1, 4))
    container_counts = (compute_ioa(array, array) > 1 - 1e-9).sum(axis=1)
    return [box for box, count in zip(boxes, container_counts, strict=True) if count == 1]


def _build_item(
    result: InspectionResult, summary: PhotoSummary, rows: list[Detection]
) -> DatasetItem:
    photo, columns = result.flight.photos[summary.id], convert_from_records(rows)
    path, pixels = photo.source_path, None
    if summary.time is not None:
        path, pixels = get_frame_path(path, summary.time), read_source_frame(photo).pixels
    # Photos of one tower show the same strings, so they must be in the same split.
    group = summary.site or ("" if summary.time is None else summary.path)
    size = summary.width or 0, summary.height or 0
    crowd, difficult = columns.labels == IGNORE_LABEL, np.zeros(len(rows), bool)
    return (
        "train",
        Sample(path, *size, columns.boxes, columns.labels, crowd, difficult, group),
        pixels,
    )
