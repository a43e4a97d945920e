"""Milliseconds of one core for each weather on a square image, and for one synthetic scene.

    python benchmarks/weather.py [--side 640] [--repeats 200]

Exits with 1 if one of the four weathers takes more than 5 ms at 640 px.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from insulens.data.scenes import draw_scene
from insulens.data.weather import CAMERA_FAULTS, WEATHERS, apply_weather

LIMIT_MS = 5


def measure_milliseconds(function: Callable[[], object], repeats: int) -> list[float]:
    function()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append((time.process_time() - start) * 1000)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=640)
    parser.add_argument("--repeats", type=int, default=200)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    rng = np.random.default_rng(0)
    image = draw_scene(rng, (options.side, options.side)).image
    jobs: dict[str, Callable[[], object]] = {
        kind: partial(apply_weather, image, kind, rng) for kind in (*WEATHERS, *CAMERA_FAULTS)
    }
    jobs["scene, 768×576"] = partial(draw_scene, rng)
    print("| Effect | Mean ms | 95th percentile |\n|---|---|---|")
    means = {}
    for name, function in jobs.items():
        times = measure_milliseconds(function, options.repeats)
        means[name] = statistics.mean(times)
        print(f"| {name} | {means[name]:.1f} | {np.percentile(times, 95):.1f} |")
    sys.exit(options.side == 640 and max(means[kind] for kind in WEATHERS) > LIMIT_MS)


if __name__ == "__main__":
    main()
