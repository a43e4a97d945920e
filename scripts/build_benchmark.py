"""Rebuild the benchmark's photos, labels and splits from their public repositories.

    python scripts/build_benchmark.py --out DIR [--clones DIR]

Without --clones, the four repositories are cloned from GitHub into a temporary directory.
sources.csv lists each photo's source, group, split and size. docs/datasets.md has the terms.
"""

import argparse
import csv
import json
import logging
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import cv2
import numpy as np
from PIL import Image

from insulens.core.boxes import Floats, build_boxes_from_centers, compute_iou
from insulens.core.detections import Detections
from insulens.core.drawing import resize_long_side
from insulens.data.dataset import SPLITS, count_boxes
from insulens.data.io.writer import DatasetItem, validate_replaceable, write_dataset
from insulens.data.sample import Sample
from insulens.media.drawing import write_image
from insulens.system.errors import InsulensError
from insulens.system.filesystem import prepare_output_directory, validate_output_directory
from insulens.system.parallel import map_parallel
from insulens.system.progress import track_progress

logger = logging.getLogger("insulens.build_benchmark")


class Repository(NamedTuple):
    owner: str
    name: str
    commit: str


GIT_BASE_URL = "https://github.com"
REPOSITORIES = {
    "idd": Repository(
        "supervisely-ecosystem", "aerial-power-infrastructure-detection-train-dataset", "e902136"
    ),
    "idd_large": Repository(
        "supervisely-ecosystem", "aerial-power-infrastructure-detection-test-dataset", "b5974b7"
    ),
    "uav": Repository("InsulatorData", "InsulatorDataSet", "1f6349f"),
    "grid": Repository("ybx121", "insulator-defect-detection", "26ed3cb"),
}
SOURCES_PATH = Path(__file__).with_name("sources.csv")
CLASSES = ("insulator", "breakage", "flashover", "string_drop")
"""The `grid` repository's class ids have the same order."""
IDD_CLASSES = {"insulator": "insulator", "broken": "breakage", "pollution-flashover": "flashover"}
FLIP_SUFFIXES = ("", "h", "v", "d")
"""The end of an `idd` name: not flipped, or flipped horizontally, vertically or both."""
MIN_CONSENSUS_IOU = 0.3
JPEG_QUALITY, WEBP_QUALITY = 85, 80


def clone_repositories(directory: Path) -> None:
    for owner, name, commit in REPOSITORIES.values():
        logger.info("Cloning %s/%s", owner, name)
        url, path = f"{GIT_BASE_URL}/{owner}/{name}", directory / name
        subprocess.run(
            ["git", "clone", "--filter=blob:none", "--no-checkout", url, path], check=True
        )
        subprocess.run(["git", "-C", path, "checkout", "--quiet", commit], check=True)


def find_clones(directory: Path) -> dict[str, Path]:
    """Return the working tree of each of `REPOSITORIES` in `directory`, which is not modified."""
    clones = {}
    for key, (owner, name, commit) in REPOSITORIES.items():
        clones[key] = path = directory / name
        if not path.is_dir():
            raise InsulensError(
                f"{path} does not exist: clone {GIT_BASE_URL}/{owner}/{name} and check out {commit}"
            )
        head = subprocess.run(["git", "-C", path, "rev-parse", "HEAD"], capture_output=True).stdout
        if not head.startswith(commit.encode()):
            logger.warning("%s is not at commit %s, so the result may differ", path, commit)
    return clones


def flip_boxes(boxes: Floats, suffix: str) -> Floats:
    """Apply the flip that `suffix` denotes, which is its own inverse, to normalized `boxes`."""
    boxes = boxes.copy()
    if suffix in ("h", "d"):
        boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
    if suffix in ("v", "d"):
        boxes[:, [1, 3]] = 1 - boxes[:, [3, 1]]
    return boxes


def find_idd_copies(clone: Path, directory_name: str, photo: str) -> list[tuple[str, Path]]:
    """Return (flip suffix, path) of each copy of `photo`, with the unflipped one first."""
    filename = "{}.jpg.json" if directory_name == "ann" else "{}.jpg"
    paths = (
        (suffix, directory / filename.format(photo + suffix))
        for suffix in FLIP_SUFFIXES
        for directory in sorted(clone.glob(f"project/*/{directory_name}"))
    )
    return [(suffix, path) for suffix, path in paths if path.exists()]


def read_supervisely_labels(path: Path, suffix: str) -> Detections:
    content = json.loads(path.read_bytes())
    size, objects = (content["size"]["width"], content["size"]["height"]), content["objects"]
    corners = np.reshape([item["points"]["exterior"] for item in objects], (-1, 2, 2)) / size
    boxes = flip_boxes(np.sort(corners, axis=1).reshape(-1, 4), suffix)
    return Detections.from_columns(boxes, [IDD_CLASSES[item["classTitle"]] for item in objects])


def compute_consensus(copies: Sequence[Detections]) -> Detections:
    """Keep each box that at least half of `copies` have, with its corners averaged."""
    clusters: list[tuple[str, dict[int, Floats]]] = []
    for index, labels in enumerate(copies):
        for label, box in zip(labels.labels.tolist(), labels.boxes, strict=True):
            candidates = [boxes for name, boxes in clusters if name == label and index not in boxes]
            means = np.reshape([np.mean([*boxes.values()], 0) for boxes in candidates], (-1, 4))
            ious = compute_iou(box[None], means)[0]
            if ious.max(initial=0) >= MIN_CONSENSUS_IOU:
                candidates[ious.argmax()][index] = box
            else:
                clusters.append((label, {index: box}))
    clusters = [(label, boxes) for label, boxes in clusters if 2 * len(boxes) >= len(copies)]
    mean_boxes = [np.mean([*boxes.values()], axis=0) for _, boxes in clusters]
    return Detections.from_columns(mean_boxes, [label for label, _ in clusters])


def locate_photo(row: dict[str, str], clones: dict[str, Path]) -> tuple[Path, Detections]:
    """Return the source file of a row of sources.csv, and its labels in normalized coordinates."""
    photo, grid_directory = row["photo"], clones["grid"] / "Dataset/datasets/mydata"
    original_path = grid_directory / "images" / row["original"]
    if row["source"] == "grid":
        values = (grid_directory / "label" / f"{photo}.txt").read_text().split()
        table = np.array(values, float).reshape(-1, 5)
        boxes = build_boxes_from_centers(table[:, 1:3], table[:, 3:])
        return original_path, Detections.from_columns(boxes, [CLASSES[int(i)] for i in table[:, 0]])
    if row["source"] == "uav":
        directory = clones["uav"] / "Normal_Insulators"
        root = ElementTree.parse(directory / "labels" / f"{photo}.xml")
        size = [float(root.findtext(f"size/{tag}")) for tag in ("width", "height")]
        tags = "xmin", "ymin", "xmax", "ymax"
        corners = [[float(box.findtext(tag)) for tag in tags] for box in root.iter("bndbox")]
        boxes = np.reshape(corners, (-1, 4)) / (size * 2)
        labels = Detections.from_columns(boxes, ["insulator"] * len(boxes))
        return directory / "images" / f"{photo}.jpg", labels
    label_files = find_idd_copies(clones["idd"], "ann", photo)
    if not label_files:
        raise InsulensError(f"{clones['idd']} has no labels for {photo}: check its commit")
    labels = compute_consensus([read_supervisely_labels(path, flip) for flip, path in label_files])
    if row["original"]:
        return original_path, labels
    copies = [
        copy for key in ("idd", "idd_large") for copy in find_idd_copies(clones[key], "img", photo)
    ]
    if not copies:
        raise InsulensError(f"{clones['idd']} has no image for {photo}: check its commit")
    suffix, path = max(copies, key=lambda copy: read_long_side(copy[1]))
    return path, labels.with_boxes(flip_boxes(labels.boxes, suffix))


def read_long_side(path: Path) -> int:
    with Image.open(path) as image:
        return max(image.size)


def remove_red_circles(pixels: np.ndarray) -> np.ndarray:
    """Inpaint the saturated red strokes with which some photos mark their defect."""
    red, green, blue = pixels.astype(np.int16).transpose(2, 0, 1)
    mask = (red - np.maximum(green, blue) > 120).astype(np.uint8)
    return cv2.inpaint(pixels, cv2.dilate(mask, np.ones((7, 7), np.uint8)), 3, cv2.INPAINT_TELEA)


def build_item(row: dict[str, str], clones: dict[str, Path], directory: Path) -> DatasetItem:
    """Write the photo of `row` to `directory`, and return it with its split and labels."""
    source_path, labels = locate_photo(row, clones)
    path = directory / f"{row['source']}_{row['photo']}{'.webp' if row['original'] else '.jpg'}"
    # The labels refer to the stored pixels, so the EXIF orientation is not applied.
    with Image.open(source_path) as image:
        is_unchanged = max(image.size) <= int(row["long_side"]) and not image.getexif()
        pixels = resize_long_side(np.asarray(image.convert("RGB")), int(row["long_side"]))
    if is_unchanged and not row["original"]:
        shutil.copyfile(source_path, path)
    else:
        pixels = remove_red_circles(pixels) if row["circled"] else pixels
        write_image(path, pixels, WEBP_QUALITY if row["original"] else JPEG_QUALITY)
    size, flags = pixels.shape[1::-1], np.zeros(len(labels), bool)
    boxes = labels.boxes.clip(0, 1) * (size * 2)
    return row["split"], Sample(path, *size, boxes, labels.labels, flags, flags, row["group"]), None


def build_benchmark(
    output_directory: Path, clone_directory: Path | None, sources_path: Path
) -> None:
    rows = list(csv.DictReader(sources_path.read_text("utf-8").splitlines()))
    validate_output_directory(output_directory, [clone_directory] if clone_directory else [])
    prepare_output_directory(output_directory, "build_benchmark")
    validate_replaceable(output_directory)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if clone_directory is None:
            clone_repositories(directory)
        clones = find_clones(clone_directory or directory)
        results = map_parallel(lambda row: build_item(row, clones, directory), rows)
        items = list(track_progress(results, "Converting photos", len(rows)))
        write_dataset(output_directory, CLASSES, items)
    for split in SPLITS:
        samples = [sample for name, sample, _ in items if name == split]
        counts = ", ".join(f"{n} {label}" for label, n in count_boxes(samples, CLASSES).items())
        print(f"{split}: {len(samples)} photos; boxes: {counts}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--clones", type=Path, help="contains the clones, by repository name")
    parser.add_argument("--sources", type=Path, default=SOURCES_PATH, help="the list of photos")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        build_benchmark(options.out, options.clones, options.sources)
    except (InsulensError, OSError, subprocess.CalledProcessError) as error:
        print(f"build_benchmark: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
