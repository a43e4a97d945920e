"""Read and write predictions in the COCO results format."""

import codecs
import logging
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path, PureWindowsPath

import msgspec
import numpy as np

from insulens.core.detections import Detections
from insulens.core.model_card import validate_class_names
from insulens.data.dataset import get_relative_path
from insulens.evaluation.metrics.matching import TRUE_POSITIVE, Ints, match_detections
from insulens.evaluation.split import Split
from insulens.system.errors import InsulensError
from insulens.system.filesystem import write_atomically

logger = logging.getLogger(__name__)
_MIN_SCORE_RATIO = 3
"""The factor by which one category numbering's true positive score must exceed the other's."""


class _CocoResult(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    score: float
    file_name: str | None = None
    category_name: str | None = None


def write_coco_results(path: Path, split: Split, predictions: Sequence[Detections]) -> None:
    """Write `predictions`, one element per sample of `split`, to `path`.

    Each row also has `file_name` and `category_name`, so that reading it back is unambiguous.
    Detections of classes that the dataset lacks are omitted.
    """
    category_ids = {
        name: category_id
        for category_id, name in _list_category_mappings(split)[0].items()
        if name in split.dataset.classes
    }
    rows = []
    for sample, detections in zip(split.samples, predictions, strict=True):
        image_id = sample.path.stem if sample.image_id is None else sample.image_id
        file_name = get_relative_path(sample.path, split.dataset.root)
        columns = detections.boxes.tolist(), detections.labels.tolist(), detections.scores.tolist()
        for (x1, y1, x2, y2), label, score in zip(*columns, strict=True):
            if label in category_ids:
                bbox = x1, y1, x2 - x1, y2 - y1
                rows.append(
                    _CocoResult(image_id, category_ids[label], bbox, score, file_name, label)
                )
    write_atomically(path, msgspec.json.encode(rows))


def read_coco_results(path: Path, split: Split) -> list[Detections]:
    """Return the detections in the file at `path`, one element per sample of `split`.

    Raises:
        InsulensError: The file is malformed, or an image or category id is unknown or ambiguous.
    """
    rows = _decode_rows(path)
    boxes = np.array([row.bbox for row in rows]).reshape(-1, 4)
    scores = np.array([row.score for row in rows], float)
    has_valid_box = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] >= 0).all(axis=1)
    if (invalid_indices := np.flatnonzero(~(has_valid_box & (scores >= 0) & (scores <= 1)))).size:
        raise InsulensError(
            f"{path}: result {invalid_indices[0] + 1} has a negative size or a score outside "
            "0 to 1: specify bbox as [x, y, width, height] in pixels and score as a fraction"
        )
    boxes[:, 2:] += boxes[:, :2]
    sample_indices = _resolve_sample_indices(path, rows, split)
    order = np.argsort(sample_indices, kind="stable")
    offsets = np.searchsorted(sample_indices[order], np.arange(len(split.samples) + 1))
    candidates = []
    for labels in _list_candidate_labels(path, rows, split):
        detections = Detections.from_columns(boxes, labels, scores)[order]
        candidates.append([detections[start:stop] for start, stop in pairwise(offsets)])
    return candidates[0] if len(candidates) == 1 else _select_numbering(path, split, *candidates)


def _decode_rows(path: Path) -> list[_CocoResult]:
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(content, type=list[_CocoResult], strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InsulensError(
            f"{path} is not a COCO results file ({error}): expected a UTF-8 JSON list of objects "
            "with image_id, category_id, bbox and score"
        ) from None


def _resolve_sample_indices(path: Path, rows: Sequence[_CocoResult], split: Split) -> Ints:
    """Return each row's index in `split.samples`, or -1 for an excluded duplicate."""
    index_by_path = {sample.path: index for index, sample in enumerate(split.samples)}
    indices_by_id: dict[str, set[int]] = {}
    indices_by_name: dict[str, set[int]] = {}
    for sample in split.dataset.get_split(split.name):
        index, stem = index_by_path.get(sample.path, -1), sample.path.stem
        names = [get_relative_path(sample.path, split.dataset.root), sample.path.name, stem]
        if sample.image_id is not None:
            indices_by_id.setdefault(str(sample.image_id), set()).add(index)
        elif stem.isdecimal():
            names.append(str(int(stem)))  # Ultralytics writes the image_id of 004.jpg as 4.
        for name in names:
            indices_by_name.setdefault(name, set()).add(index)

    def find_sample_index(image_id: int | str, file_name: str | None) -> int:
        image_path = PureWindowsPath(file_name or str(image_id))
        indices = None if file_name else indices_by_id.get(str(image_id))
        if not indices and (file_name or isinstance(image_id, str) or not indices_by_id):
            indices = indices_by_name.get(image_path.as_posix())
            indices = indices or indices_by_name.get(image_path.name)
        if not indices:
            raise InsulensError(
                f"{path}: the {split.name} split has no photo {file_name or image_id!r}: check "
                "--split, and set image_id to the id in the COCO dataset or to the file name"
            )
        if len(indices) > 1:
            raise InsulensError(
                f"{path}: several photos match {file_name or image_id!r}: "
                "set each result's file_name to the photo's path relative to the dataset directory"
            )
        return next(iter(indices))

    keys = [(row.image_id, row.file_name) for row in rows]
    index_by_key = {key: find_sample_index(*key) for key in dict.fromkeys(keys)}
    return np.array([index_by_key[key] for key in keys], int)


def _list_category_mappings(split: Split) -> list[Mapping[int, str]]:
    """Return a COCO dataset's id-to-name mapping, or else the 1-based and the 0-based mapping."""
    if category_ids := split.dataset.category_ids.get(split.name):
        return [category_ids]
    return [dict(enumerate(split.dataset.classes, first_id)) for first_id in (1, 0)]


def _list_candidate_labels(
    path: Path, rows: Sequence[_CocoResult], split: Split
) -> list[list[str]]:
    """Return the class names of `rows` under each category mapping that contains all their ids."""
    classes = {name.casefold(): name for name in split.dataset.classes}
    labels_by_name = {
        name: classes.get(name.casefold(), name)
        for name in {row.category_name for row in rows}
        if name is not None
    }
    validate_class_names(labels_by_name.values(), split.dataset.classes, path)
    category_ids = {row.category_id for row in rows if row.category_name is None}
    mappings = _list_category_mappings(split)
    valid_mappings = [mapping for mapping in mappings if category_ids <= mapping.keys()]
    if not valid_mappings:
        expected = ", ".join(f"{key} for {name}" for key, name in mappings[0].items())
        raise InsulensError(f"{path} has the category ids {sorted(category_ids)}: use {expected}")
    return [
        [
            labels_by_name[row.category_name] if row.category_name else mapping[row.category_id]
            for row in rows
        ]
        for mapping in (valid_mappings if category_ids else valid_mappings[:1])
    ]


def _select_numbering(
    path: Path, split: Split, one_based: list[Detections], zero_based: list[Detections]
) -> list[Detections]:
    """Return the candidate that matches the ground truth; the other has every class shifted."""

    def sum_true_positive_scores(predictions: list[Detections]) -> float:
        class_matches = match_detections(split.samples, predictions, split.dataset.classes)
        return sum(
            float(matches.scores[matches.match_types_50 == TRUE_POSITIVE].sum())
            for matches in class_matches.values()
        )

    totals = sum_true_positive_scores(zero_based), sum_true_positive_scores(one_based)
    if max(totals) <= _MIN_SCORE_RATIO * min(totals):
        raise InsulensError(
            f"{path}: the category ids could start from 0 or from 1: "
            "add a category_name to each result"
        )
    first_id = totals.index(max(totals))
    logger.info("%s: category ids start from %d, inferred from the ground truth", path, first_id)
    return one_based if first_id else zero_based
