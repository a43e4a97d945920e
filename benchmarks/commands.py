"""Seconds from start to exit for each command, and milliseconds for a call in Python.

    python benchmarks/commands.py DATA FLIGHT

DATA is a dataset with a val split, and FLIGHT a directory of large drone photos.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

from insulens import Detector
from insulens.data.io.loader import load_dataset
from insulens.media.discovery import find_inputs


def time_command(arguments: list[object], working_directory: str) -> float:
    command = [sys.executable, "-m", "insulens", *map(str, arguments)]
    start_time = time.perf_counter()
    subprocess.run(command, cwd=working_directory, check=True, capture_output=True)
    return time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("flight", type=Path)
    options = parser.parse_args()
    data, flight = options.data.absolute(), options.flight.absolute()
    dataset = load_dataset(data)
    val_samples = sorted(dataset.get_split("val"), key=lambda sample: sample.width * sample.height)
    photo_count = sum(map(len, dataset.splits.values()))
    small_photo = val_samples[len(val_samples) // 2].path
    large_photo = find_inputs([flight])[0].path
    commands = {
        "`--help`": ["--help"],
        "`detect`, a small photo": ["detect", small_photo],
        "`detect`, a flight photo": ["detect", large_photo],
        "`inspect`, the flight": ["inspect", flight, "--out", "inspected"],
        "`demo`": ["demo"],
        f"`evaluate`, {len(val_samples)} photos": ["evaluate", data],
        f"`data check`, {photo_count} photos": ["data", "check", data],
        f"`data split`, {photo_count} photos": ["data", "split", data, "--out", "split"],
        f"`data convert`, {photo_count} photos": ["data", "convert", data, "--out", "converted"],
        f"`data weather`, {photo_count} photos": ["data", "weather", data, "--out", "weather"],
        "`models`": ["models"],
        "`export`": ["export", "bundled", "--out", "exported.onnx"],
        "`explain`, a small photo": ["explain", small_photo, "--out", "explained"],
    }
    print("| Work | Time |\n|---|---|")
    with tempfile.TemporaryDirectory() as working_directory:
        for name, arguments in commands.items():
            print(f"| {name} | {time_command(arguments, working_directory):.2f} s |", flush=True)
    detector = Detector.load()
    for name, photo in (("a small photo", small_photo), ("a flight photo", large_photo)):
        median = statistics.median(timeit.repeat(partial(detector, photo), number=1, repeat=9))
        print(f"| A `Detector` call, {name} | {1000 * median:.0f} ms |")


if __name__ == "__main__":
    main()
