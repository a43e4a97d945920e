"""Find duplicate photos in approximately linear time.

Each round sorts the photos by a random locality-sensitive hash of their descriptors and compares
only neighbors in that order (Charikar, "Similarity estimation techniques from rounding
algorithms"). Pairs with similar descriptors are then verified on their high-frequency detail.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insulens.core.disjoint_set import DisjointSet
from insulens.data.duplicates.thumbnails import (
    DESCRIPTOR_SIDE,
    THUMBNAIL_SIDE,
    Thumbnail,
    build_orientation_permutations,
    compute_descriptor,
    create_thumbnail,
    is_same_image,
)
from insulens.system.errors import UnreadableError
from insulens.system.parallel import map_parallel
from insulens.system.progress import track_progress

_ROUND_COUNT = 64
_NEIGHBOR_COUNT = 4
_HASH_BITS = 24
_MIN_SIMILARITY = 0.6
_MAX_FAILED_COMPARISONS = 8
"""After this many failures, a photo is compared only with descriptors of higher similarity."""
_CORNER_PERMUTATIONS = build_orientation_permutations(2).tolist()
_RELATIVE_ORIENTATIONS = np.array(
    [
        [
            _CORNER_PERMUTATIONS.index([second[corner] for corner in np.argsort(first)])
            for second in _CORNER_PERMUTATIONS
        ]
        for first in _CORNER_PERMUTATIONS
    ]
)
"""Element [a, b] is the orientation that applies b and then the inverse of a."""
_ROBOFLOW_PATTERN = re.compile(r"(.+?)\.rf\.[0-9a-z]{16,}", re.IGNORECASE)


class DuplicateSearchResult(NamedTuple):
    components: DisjointSet
    """Sets of duplicates, as indices into the input paths."""
    unreadable: dict[Path, str]
    """The error message of each photo that cannot be decoded."""


def find_duplicates(paths: Sequence[Path]) -> DuplicateSearchResult:
    """Group `paths` by image content and by Roboflow source name. Each photo is decoded once."""
    thumbnails = map_parallel(_try_create_thumbnail, paths)
    results = list(track_progress(thumbnails, "Searching for duplicates", len(paths)))
    components = group_thumbnails([None if isinstance(item, str) else item for item in results])
    components.merge_by_key(map(parse_roboflow_source, paths))
    unreadable = {
        path: result for path, result in zip(paths, results, strict=True) if isinstance(result, str)
    }
    return DuplicateSearchResult(components, unreadable)


def parse_roboflow_source(path: Path) -> str | None:
    """Return the source name of a Roboflow export: `0913_jpg` for `0913_jpg.rf.65dd….jpg`."""
    match = _ROBOFLOW_PATTERN.match(path.name)
    return match[1] if match else None


def _try_create_thumbnail(path: Path) -> Thumbnail | str:
    try:
        return create_thumbnail(path)
    except UnreadableError as error:
        return str(error)


def group_thumbnails(thumbnails: Sequence[Thumbnail | None]) -> DisjointSet:
    """Return the sets of indices into `thumbnails` that are duplicates. None matches nothing."""
    components = DisjointSet(len(thumbnails))
    components.merge_by_key(thumbnail and thumbnail.digest for thumbnail in thumbnails)
    pixels = {
        index: thumbnail.pixels
        for index, thumbnail in enumerate(thumbnails)
        if thumbnail and components.find_root(index) == index
    }
    indices = list(pixels)
    descriptors = np.empty((len(indices), DESCRIPTOR_SIDE**2), np.float32)
    for row, index in enumerate(indices):
        descriptors[row] = compute_descriptor(pixels[index])
    permutations = build_orientation_permutations(THUMBNAIL_SIDE)
    failure_counts, max_failed_similarities = [0] * len(indices), [0.0] * len(indices)
    failed_pairs: set[tuple[int, int, int]] = set()
    for seed in range(_ROUND_COUNT if len(indices) > 1 else 0):
        columns = (column.tolist() for column in _find_similar_pairs(descriptors, seed))
        for first_row, second_row, orientation, similarity in zip(*columns, strict=True):
            first, second = indices[first_row], indices[second_row]
            pair = first_row, second_row, orientation
            if components.find_root(first) == components.find_root(second) or pair in failed_pairs:
                continue
            # All frames of a video are similar, and verifying every pair would take quadratic time.
            if all(
                failure_counts[row] >= _MAX_FAILED_COMPARISONS
                and similarity <= max_failed_similarities[row]
                for row in (first_row, second_row)
            ):
                continue
            aligned = pixels[second].take(permutations[orientation]).reshape(pixels[first].shape)
            if is_same_image(pixels[first], aligned):
                components.merge_sets(first, second)
                continue
            failed_pairs.add(pair)
            for row in first_row, second_row:
                failure_counts[row] += 1
                max_failed_similarities[row] = max(max_failed_similarities[row], similarity)
    return components


def _find_similar_pairs(descriptors: NDArray[np.float32], seed: int) -> list[NDArray[Any]]:
    """Return the columns (row, later row, orientation that aligns the later row, similarity)."""
    permutations = build_orientation_permutations(DESCRIPTOR_SIDE)
    rng = np.random.default_rng(seed)
    probe, *hyperplanes = rng.standard_normal((1 + _HASH_BITS, DESCRIPTOR_SIDE**2), np.float32)
    # The orientation of maximum projection onto `probe` is invariant to flips and rotations.
    orientations = np.argmax(descriptors @ probe[np.argsort(permutations)].T, axis=1)
    canonical = np.empty_like(descriptors)
    for orientation, permutation in enumerate(permutations):
        mask = orientations == orientation
        canonical[mask] = descriptors[mask].take(permutation, axis=1)
    hashes = (canonical @ np.transpose(hyperplanes) > 0) @ (1 << np.arange(_HASH_BITS))
    order = np.argsort(hashes, kind="stable")
    canonical = canonical[order]
    chunks = []
    for offset in range(1, _NEIGHBOR_COUNT + 1):
        similarities = np.einsum("ij,ij->i", canonical[:-offset], canonical[offset:])
        matches = np.flatnonzero(similarities >= _MIN_SIMILARITY)
        first, second = np.sort([order[matches], order[matches + offset]], axis=0)
        relative_orientations = _RELATIVE_ORIENTATIONS[orientations[first], orientations[second]]
        chunks.append((first, second, relative_orientations, similarities[matches]))
    return [np.concatenate(column) for column in zip(*chunks, strict=True)]
