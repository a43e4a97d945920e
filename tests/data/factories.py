"""Factories for small datasets, and accessors for parsed ones."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from insulens.data.io.loader import parse_dataset

SHARED_DATA = Path(__file__).parents[3] / "shared/data"
requires_shared_data = pytest.mark.skipif(
    not SHARED_DATA.exists(), reason="the public datasets are not available"
)
ROW = "0 0.5 0.5 0.2 0.4\n"
"""The box (80, 30, 120, 70) in a 200×100 photo."""


def create_texture(seed, size=(200, 100)):
    rng = np.random.default_rng(seed)
    layers = [cv2.resize(rng.uniform(0, 85, (side, side, 3)), size) for side in (6, 16, 40)]
    return sum(layers).astype(np.uint8)


def write_files(root, files):
    """Write `files`: path to text, bytes, JSON, pixels, or None for a unique 200×100 photo."""
    for seed, (name, content) in enumerate(files.items()):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = create_texture(seed) if content is None else content
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(path)
        else:
            content = json.dumps(content) if isinstance(content, dict) else content
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def write_yolo_dataset(root, photos, names="[insulator, breakage]"):
    """`photos` maps `split/stem` to its rows, or to its pixels and rows."""
    splits = dict.fromkeys(name.split("/")[0] for name in photos)
    files = {
        "data.yaml": f"names: {names}\n" + "".join(f"{split}: images/{split}\n" for split in splits)
    }
    for name, value in photos.items():
        pixels, rows = value if isinstance(value, tuple) else (None, value)
        files |= {f"images/{name}.jpg": pixels, f"labels/{name}.txt": rows}
    return write_files(root, files)


def get_boxes(parsed):
    """Return the (label, box) pairs of each photo, by path relative to the root."""
    return {
        sample.path.relative_to(parsed.root).as_posix(): list(
            zip(sample.labels.tolist(), map(tuple, sample.boxes.round(3).tolist()), strict=True)
        )
        for samples in parsed.splits.values()
        for sample in samples
    }


def get_stems(parsed):
    return {
        split: [sample.path.stem for sample in samples] for split, samples in parsed.splits.items()
    }


def get_diagnostics(parsed):
    return [
        (item.kind, item.path.name, item.line) for item in parsed.diagnostics if item.kind != "note"
    ]


def parse_files(root, files):
    return parse_dataset(write_files(root, files))
