"""Measure the disc count on synthetic strings, and on the whole strings of the `val` split.

    python benchmarks/disc_counts.py [--data DATA] [--first-seed 10000] [--count 300]

The synthetic strings are those of `draw_scene`, whole and unoccluded, with their true boxes. Seeds
below 10000 were used for tuning. disc_counts.csv has the model-labelled counts of the real ones.
"""

import argparse
import csv
import math
import time
from pathlib import Path

import numpy as np

from insulens.core.view import Frame
from insulens.data.scenes.objects import backgrounds, placement
from insulens.data.scenes.objects.discs import Disc
from insulens.data.scenes.objects.strings import draw_string
from insulens.data.scenes.rendering.camera import simulate_camera
from insulens.data.scenes.rendering.shading import Light
from insulens.inspection.geometry.discs import measure_discs
from insulens.media.photos import read_photo

SIZE = (960, 720)


def render_string(seed):
    """Return a frame with one cap-and-pin string, the string's box, and its layout."""
    rng = np.random.default_rng(seed)
    while True:
        angle = rng.uniform(0, 2 * math.pi)
        material = "glass" if rng.random() < 0.6 else "porcelain"
        disc = Disc.sample_design(rng, material, Light.sample_daylight(rng, angle))
        layout = placement._sample_layout(rng, np.array(SIZE), 1.0, disc, angle)
        centers = layout.compute_links(disc.pitch)[0]
        if min(centers.min(), (SIZE - centers).min()) > 1.4 * layout.diameter:
            break
    image = backgrounds.render_landscape(rng, SIZE, 1.0)
    backgrounds.draw_distractors(image, rng, 1.0)
    placement._draw_attachments(image, rng, disc, layout, np.array([70.0, 65, 65]))
    defects = placement._sample_defects(rng, disc, layout, ("string_drop", "breakage", "flashover"))
    box = draw_string(image, rng, disc, layout, defects, False).boxes[0]
    return Frame.from_pixels(simulate_camera(image, rng)), tuple(box.tolist()), layout


def iter_real_strings(data_directory):
    with Path(__file__).with_suffix(".csv").open(newline="") as file:
        for row in csv.DictReader(file):
            frame = read_photo(data_directory / "images" / "val" / row["photo"])
            yield frame, tuple(float(row[x]) for x in ("x1", "y1", "x2", "y2")), int(row["discs"])


def print_accuracy(title, cases):
    errors, seconds = [], 0.0
    for frame, box, count in cases:
        start = time.process_time()
        layout = measure_discs(frame, box)
        seconds += time.process_time() - start
        errors.append(abs(layout.count - count) if layout else math.nan)
    errors = np.array(errors)
    print(
        f"{title}: {len(errors)} strings, {np.mean(errors == 0):.1%} exact, "
        f"{np.mean(errors <= 1):.1%} within one, {np.isnan(errors).mean():.1%} with no count, "
        f"{1000 * seconds / len(errors):.1f} ms each"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="The benchmark dataset")
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--count", type=int, default=300)
    options = parser.parse_args()
    strings = map(render_string, range(options.first_seed, options.first_seed + options.count))
    print_accuracy("Synthetic", ((frame, box, layout.count) for frame, box, layout in strings))
    if options.data:
        print_accuracy("Real", iter_real_strings(options.data))


if __name__ == "__main__":
    main()
