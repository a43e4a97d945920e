"""Write datasets in any label format. An interrupted write leaves no partial dataset."""

import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from insulens.core.boxes import Image
from insulens.data.dataset import SPLITS, Dataset, count_boxes
from insulens.data.formats import coco, labelme, voc, yolo
from insulens.data.formats.groups_csv import GROUPS_FILENAME, write_groups_csv
from insulens.data.io.manifest import (
    MANIFEST_FILENAME,
    validate_unmodified,
    write_manifest,
)
from insulens.data.sample import Sample
from insulens.media.drawing import write_image
from insulens.media.photos import read_photo
from insulens.system.errors import InsulensError, UnreadableError
from insulens.system.filesystem import (
    PARTIAL_FILE_PREFIX,
    prepare_output_directory,
    validate_output_directory,
)
from insulens.system.parallel import map_parallel
from insulens.system.progress import track_progress

logger = logging.getLogger(__name__)

type LabelFormat = Literal["yolo", "coco", "voc", "labelme"]
type DatasetItem = tuple[str, Sample, Image | None]
"""(split, sample, pixels). If `pixels` is None, the sample's file is copied."""
README_FILENAME = "README.md"
_WRITERS = {"yolo": yolo, "coco": coco, "voc": voc, "labelme": labelme}
_OUTPUT_NAMES = (
    *("images", "labels", "data.yaml", yolo.FLAGS_FILENAME, "annotations", GROUPS_FILENAME),
    *("JPEGImages", "Annotations", "ImageSets", "classes.txt", "labelmap.txt", "labels.txt"),
    README_FILENAME,
)
_JPEG_QUALITY = 95


def prepare_dataset_output(
    output_directory: Path, command: str, input_datasets: Iterable[Dataset]
) -> None:
    """Prepare `output_directory` for `command`, unless it overlaps one of `input_datasets`."""
    for dataset in input_datasets:
        photo_directories = {sample.path.parent for _, sample in dataset.iter_samples()}
        roots = dataset.source_roots or (dataset.root,)
        validate_output_directory(output_directory, [*roots, *photo_directories])
    prepare_output_directory(output_directory, command)


def validate_replaceable(output_directory: Path) -> None:
    """Raise `InsulensError` if `write_dataset` would replace an added or edited file."""
    validate_unmodified(output_directory, _OUTPUT_NAMES)


def write_dataset(
    output_directory: Path,
    classes: Sequence[str],
    items: Iterable[DatasetItem],
    label_format: LabelFormat = "yolo",
    readme: str = "",
) -> list[Path]:
    """Write a dataset, replacing the one that a previous call wrote to `output_directory`.

    Args:
        output_directory: A directory from `prepare_output_directory`.
        classes: The class names, in order of their ids.
        items: The photos. They are consumed lazily.
        label_format: The format of the label files.
        readme: If not empty, the content of README.md.

    Returns:
        The path of each item's photo, relative to `output_directory`.

    Raises:
        InsulensError: The user has added to or edited the previous dataset.
    """
    validate_replaceable(output_directory)
    writer = _WRITERS[label_format]
    # The directory is hidden, so that the files of an interrupted run are never read as a dataset.
    staging_directory = output_directory / f"{PARTIAL_FILE_PREFIX}dataset"
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir(parents=True)

    def write_photo(job: tuple[DatasetItem, str]) -> tuple[str, Sample]:
        (split, sample, pixels), filename = job
        path = Path(writer.get_photo_directory(split), filename)
        if pixels is None:
            (staging_directory / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(sample.path, staging_directory / path)
        else:
            write_image(staging_directory / path, pixels, _JPEG_QUALITY)
        return split, replace(sample, path=path)

    try:
        written = list(map_parallel(write_photo, _assign_filenames(items)))
        splits = {
            split: samples
            for split in SPLITS
            if (samples := [sample for name, sample in written if name == split])
        }
        writer.write_annotations(staging_directory, classes, splits)
        write_groups_csv(staging_directory, (sample for _, sample in written))
        if readme:
            (staging_directory / README_FILENAME).write_text(readme, "utf-8")
        write_manifest(staging_directory)
        for name in _OUTPUT_NAMES:
            if (output_directory / name).exists():
                (output_directory / name).rename(staging_directory / f".old-{name}")
        for name in MANIFEST_FILENAME, *_OUTPUT_NAMES:
            if name in os.listdir(staging_directory):
                (staging_directory / name).replace(output_directory / name)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    return [sample.path for _, sample in written]


def _assign_filenames(items: Iterable[DatasetItem]) -> Iterator[tuple[DatasetItem, str]]:
    """Yield each item with a file name. The stems are unique, as labels are matched by stem."""
    stem_counts = {"classes": 1, "labels": 1}
    for item in items:
        path = item[1].path
        stem = base_stem = path.stem.strip().lstrip(".").replace("\\", "_")
        while stem.casefold() in stem_counts:
            stem_counts[base_stem.casefold()] += 1
            stem = f"{base_stem}-{stem_counts[base_stem.casefold()]}"
        stem_counts[stem.casefold()] = 1
        yield item, stem + path.suffix


def find_unreadable_photos(dataset: Dataset) -> dict[Path, str]:
    """Return the error message of each photo in `dataset` that cannot be decoded."""
    paths = [sample.path for _, sample in dataset.iter_samples()]
    errors = track_progress(map_parallel(_find_decode_error, paths), "Reading photos", len(paths))
    return {path: error for path, error in zip(paths, errors, strict=True) if error}


def _find_decode_error(path: Path) -> str | None:
    try:
        read_photo(path, 1)
    except UnreadableError as error:
        return str(error)
    return None


def copy_dataset(
    dataset: Dataset,
    output_directory: Path,
    label_format: LabelFormat,
    unreadable: Mapping[Path, str],
) -> list[str]:
    """Copy `dataset` without the `unreadable` photos, and return one summary line per split."""
    for path, reason in unreadable.items():
        logger.warning("%s is excluded: %s", path, reason)
    splits = {
        split: [sample for sample in samples if sample.path not in unreadable]
        for split, samples in dataset.splits.items()
    }
    items = [(split, sample, None) for split, samples in splits.items() for sample in samples]
    if not items:
        raise InsulensError("no photo can be read: restore them")
    progress = track_progress(items, "Writing", len(items))
    write_dataset(output_directory, dataset.classes, progress, label_format)
    lines = []
    for split, samples in splits.items():
        box_counts = count_boxes(samples, dataset.classes)
        text = ", ".join(f"{count} {name}" for name, count in box_counts.items())
        lines.append(f"{split}: {len(samples)} photos; boxes: {text}")
    return lines
