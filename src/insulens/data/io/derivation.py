"""Derive a new dataset from an existing one, photo by photo, with the same splits."""

import logging
import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from insulens.core.boxes import Floats, Image
from insulens.core.view import Frame
from insulens.data.dataset import Dataset, get_relative_path
from insulens.data.io.writer import DatasetItem, write_dataset
from insulens.data.sample import Sample
from insulens.media.photos import read_photo
from insulens.system.errors import UnreadableError
from insulens.system.parallel import map_parallel
from insulens.system.progress import track_progress

logger = logging.getLogger(__name__)

type Variants = Iterator[tuple[Sample, Image]]


@dataclass(frozen=True, slots=True)
class DerivationResult:
    generated: list[tuple[Sample, Path]]
    """The source sample of each generated photo, and the photo's path in the new dataset."""
    unreadable: list[Path]


def derive_dataset(
    dataset: Dataset,
    output_directory: Path,
    seed: int,
    is_selected: Callable[[str, Sample], bool],
    generate_variants: Callable[[Sample, Frame, Generator], Variants],
    *,
    keep_sources: bool,
) -> DerivationResult:
    """Write the variants of the selected photos, and copy all other photos.

    A variant gets the group of its source, so that a later split keeps them together.

    Args:
        dataset: The source dataset.
        output_directory: A directory from `prepare_dataset_output`.
        seed: Combined with each photo's name to seed its random generator.
        is_selected: Receives the split name and the sample.
        generate_variants: Yields the new samples and their pixels. It is called in a thread pool.
        keep_sources: Also copy the selected photos.
    """
    sources: list[Sample | None] = []
    unreadable: list[Path] = []

    def process_photo(
        job: tuple[str, Sample],
    ) -> tuple[Sample, list[DatasetItem], UnreadableError | None]:
        split, sample = job
        if not is_selected(split, sample):
            return sample, [(split, sample, None)], None
        sample = replace(sample, group=sample.group or get_relative_path(sample.path, dataset.root))
        items: list[DatasetItem] = [(split, sample, None)] if keep_sources else []
        try:
            frame = read_photo(sample.path)
        except UnreadableError as error:
            return sample, items, error
        variants = generate_variants(sample, frame, create_sample_rng(seed, sample))
        return sample, [*items, *((split, variant, pixels) for variant, pixels in variants)], None

    def iter_items() -> Iterator[DatasetItem]:
        jobs = list(dataset.iter_samples())
        results = track_progress(map_parallel(process_photo, jobs), "Photos", len(jobs))
        for sample, items, error in results:
            if error:
                logger.warning("%s: %s", sample.path, error)
                unreadable.append(sample.path)
            sources.extend(None if pixels is None else sample for _, _, pixels in items)
            yield from items

    paths = write_dataset(output_directory, dataset.classes, iter_items())
    generated = [(source, path) for source, path in zip(sources, paths, strict=True) if source]
    return DerivationResult(generated, unreadable)


def create_sample_rng(seed: int, sample: Sample) -> Generator:
    """Seed a generator with `seed` and the photo's name, so it is independent of other photos."""
    return np.random.default_rng([seed, zlib.crc32(os.fsencode(sample.path.name))])


def build_variant_path(sample: Sample, variant_name: str) -> Path:
    """Return the file name of a variant of `sample`: PNG if the source is a PNG, or else JPEG."""
    suffix = ".png" if sample.path.suffix.casefold() == ".png" else ".jpg"
    return Path(f"{sample.path.stem}-{variant_name}{suffix}")


def build_variant(
    sample: Sample, variant_name: str, pixels: Image, boxes: Floats, keep_mask: NDArray[np.bool_]
) -> tuple[Sample, Image]:
    """Return a copy of `sample` for `pixels`, with the rows of `boxes` that `keep_mask` selects."""
    return replace(
        sample.select_boxes(keep_mask),
        path=build_variant_path(sample, variant_name),
        width=pixels.shape[1],
        height=pixels.shape[0],
        boxes=boxes[keep_mask],
    ), pixels
