"""Synthetic scenes written as a YOLO dataset."""

import zlib
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from insulens.core.boxes import Image
from insulens.data.io.writer import write_dataset
from insulens.data.sample import Sample
from insulens.data.scenes.scene import CLASSES, SIZE, Style, draw_scene
from insulens.system.filesystem import prepare_output_directory
from insulens.system.parallel import map_parallel


def write_scenes(
    directory: Path,
    counts: Mapping[str, int],
    seed: int = 0,
    *,
    size: tuple[int, int] = SIZE,
    style: Style = "flight",
    defects: Collection[str] | None = None,
) -> Path:
    """Write `counts` scenes by split, such as {"train": 64, "val": 16}; return `directory`."""

    def render_sample(key: tuple[str, int]) -> tuple[str, Sample, Image]:
        split, index = key
        rng = np.random.default_rng([seed, zlib.crc32(split.encode()), index])
        scene = draw_scene(rng, size, style=style, defects=defects)
        ground_truth, false_flags = scene.truth, np.zeros(len(scene.truth), bool)
        path = Path(f"{split}_{index:05}.jpg")
        return (
            split,
            Sample(path, *size, ground_truth.boxes, ground_truth.labels, false_flags, false_flags),
            scene.image,
        )

    prepare_output_directory(directory, "data scenes")
    keys = ((split, index) for split, count in counts.items() for index in range(count))
    write_dataset(directory, CLASSES[style], map_parallel(render_sample, keys))
    return directory
