"""The time of `inspect` relative to `detect`, and its peak memory at ten times the photo count.

    python benchmarks/inspect_scale.py PHOTOS [--model PATH]

The photos are repeated. Each duplicate has a unique marker in its pixels, so that it counts as a
distinct photo. Those for the memory runs are downscaled, which makes any growth more visible.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from insulens.media.discovery import find_inputs

DOWNSCALED_SIZE = (1280, 1280)
MARKER_BIT_COUNT = 16


class ResourceUsage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def write_distinct_photos(paths, photo_count, directory, max_size=None):
    """Write `photo_count` photos, one at a time: a child inherits this process's peak memory."""
    directory.mkdir()
    for index, path in enumerate(islice(cycle(paths), photo_count)):
        with Image.open(path) as image:
            image.thumbnail(max_size or image.size)
            for bit in range(MARKER_BIT_COUNT):
                image.paste("white" if index >> bit & 1 else "black", (8 * bit, 0, 8 * bit + 8, 8))
            metadata = {"exif": image.getexif(), "xmp": image.info.get("xmp")}
            image.save(directory / f"{index:05}.jpg", quality=92, **metadata)
    return directory


def measure_command(*arguments):
    start_time = time.perf_counter()
    command = [sys.executable, "-m", "insulens", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return ResourceUsage(
        time.perf_counter() - start_time,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", help="a directory of JPEG photos")
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--timed", type=int, default=100, help="photo count of the timed runs")
    parser.add_argument("--rounds", type=int, default=3, help="timed runs; the fastest is reported")
    parser.add_argument("--many", type=int, default=3000, help="photo count of the large run")
    options = parser.parse_args()
    paths = [input_file.path for input_file in find_inputs([options.photos])][: options.timed]
    model_arguments = "--model", options.model
    with tempfile.TemporaryDirectory() as directory_name:
        temporary_directory = Path(directory_name)
        output_directory = temporary_directory / "output"

        def measure_inspect(photos):
            shutil.rmtree(output_directory, ignore_errors=True)
            return measure_command("inspect", photos, "--out", output_directory, *model_arguments)

        photos = write_distinct_photos(paths, options.timed, temporary_directory / "timed")
        rounds = [
            (measure_command("detect", photos, *model_arguments), measure_inspect(photos))
            for _ in range(options.rounds)
        ]
        detect_usage, inspect_usage = (min(usages) for usages in zip(*rounds, strict=True))
        photo_counts = options.many // 10, options.many
        peaks = []
        for photo_count in photo_counts:
            directory = temporary_directory / str(photo_count)
            photos = write_distinct_photos(paths, photo_count, directory, DOWNSCALED_SIZE)
            peaks.append(measure_inspect(photos).peak_megabytes)
    print(f"| {options.timed} photos | detect | inspect | ratio, at most 1.2 |\n|---|---|---|---|")
    for title, detect_seconds, inspect_seconds in zip(
        ("seconds", "CPU seconds"), detect_usage, inspect_usage, strict=False
    ):
        ratio = inspect_seconds / detect_seconds
        print(f"| {title} | {detect_seconds:.1f} | {inspect_seconds:.1f} | {ratio:.2f} |")
    print(f"\n| photos | {photo_counts[0]} | {photo_counts[1]} | ratio |\n|---|---|---|---|")
    print(f"| peak MB | {peaks[0]:.0f} | {peaks[1]:.0f} | {peaks[1] / peaks[0]:.2f} |")


if __name__ == "__main__":
    main()
