"""Measure the recall and the false positives of the duplicate search.

    python benchmarks/planted_copies.py DATA [--split train] [--copies 200]

For each kind of copy, photos of the split are altered and saved as JPEG, then searched for among
all the split's photos. "Flagged" counts the photos of DATA itself that are taken for copies of
each other; look at them with `insulens data check`, since a dataset may hold real ones.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from insulens.core.boxes import Image
from insulens.data.duplicates.search import group_thumbnails
from insulens.data.duplicates.thumbnails import create_thumbnail
from insulens.data.io.loader import load_dataset
from insulens.data.sample import Sample
from insulens.data.weather import apply_weather
from insulens.media.drawing import encode_jpeg
from insulens.media.photos import read_photo
from insulens.system.parallel import map_parallel


def flip_image(image: Image, rng: Generator) -> Image:
    return cv2.flip(image, int(rng.integers(-1, 2)))


def rotate_image(image: Image, rng: Generator) -> Image:
    return np.ascontiguousarray(np.rot90(image, rng.integers(1, 4)))


def resize_image(image: Image, rng: Generator) -> Image:
    scale = rng.uniform(0.3, 1.3)
    method = rng.choice([cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC])
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=method)


def stretch_image(image: Image, rng: Generator) -> Image:
    return cv2.resize(image, [(640, 640), (416, 416), (640, 360)][rng.integers(3)])


def recompress_image(image: Image, rng: Generator) -> Image:
    return read_photo(encode_jpeg(image, int(rng.integers(15, 60)))).pixels


def darken_image(image: Image, rng: Generator) -> Image:
    curve = 255 * rng.uniform(0.3, 0.8) * np.linspace(0, 1, 256) ** rng.uniform(1, 2)
    return cv2.LUT(image, curve.round().astype(np.uint8))


def add_weather(kind: str, image: Image, rng: Generator) -> Image:
    return apply_weather(image, kind, rng)


def combine_transforms(image: Image, rng: Generator) -> Image:
    transform = TRANSFORMS[rng.choice(["darkened", "fog", "low_light"])]
    return resize_image(transform(rotate_image(flip_image(image, rng), rng), rng), rng)


TRANSFORMS: dict[str, Callable[[Image, Generator], Image]] = {
    "flipped": flip_image,
    "rotated": rotate_image,
    "resized": resize_image,
    "stretched": stretch_image,
    "recompressed": recompress_image,
    "darkened": darken_image,
    **{kind: partial(add_weather, kind) for kind in ("low_light", "fog", "rain", "snow")},
    "combined": combine_transforms,
}


def create_duplicate(kind: str, seed: int, sample: Sample) -> bytes:
    rng = np.random.default_rng([seed, *f"{kind}{sample.path.name}".encode()])
    return encode_jpeg(TRANSFORMS[kind](read_photo(sample.path, 1440).pixels, rng), 85)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--split", default="train")
    parser.add_argument(
        "--copies", dest="duplicate_count", type=int, default=200, help="of each kind"
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    dataset, rng = load_dataset(options.data), np.random.default_rng(options.seed)
    samples = dataset.get_split(options.split)
    originals = list(map_parallel(create_thumbnail, (sample.path for sample in samples)))
    print("| Copy | Planted | Found | Joined to another photo |\n|---|---|---|---|")
    original_ids = group_thumbnails(originals).get_component_ids()
    for kind in TRANSFORMS:
        indices = rng.permutation(len(samples))[: options.duplicate_count]
        files = map_parallel(
            partial(create_duplicate, kind, options.seed), (samples[i] for i in indices)
        )
        component_ids = group_thumbnails(
            originals + [create_thumbnail(file) for file in files]
        ).get_component_ids()
        is_detected = component_ids[indices] == component_ids[len(samples) :]
        false_merge_count = len(set(original_ids)) - len(set(component_ids[: len(samples)]))
        print(
            f"| {kind} | {len(indices)} | {is_detected.mean():.1%} | {false_merge_count} |",
            flush=True,
        )
    thumbnails = map_parallel(
        create_thumbnail, (sample.path for _, sample in dataset.iter_samples())
    )
    sizes = Counter(group_thumbnails(list(thumbnails)).get_component_ids().tolist()).values()
    print(f"\nFlagged: {sum(size - 1 for size in sizes)} of {sum(sizes)} photos")


if __name__ == "__main__":
    main()
