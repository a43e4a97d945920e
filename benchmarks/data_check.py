"""Time and peak memory of `data check`, and of training's start, as a dataset grows.

    python benchmarks/data_check.py [--photos 10000 100000] [--temporary-directory DIR]

The photos are 1280×720 JPEGs of about 130 kB, so 100,000 need 13 GB of temporary space. Each
is a different mosaic of already compressed tiles, which costs no encoding. One in a hundred is
a mirrored, recompressed copy of a training photo, put in the val split.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from insulens.system.parallel import get_cpu_count

WIDTH, HEIGHT = 1280, 720
BLOCK = 16
TILES_X, TILES_Y, TILE_ROWS = 8, 5, 9
"""Tiles in a photo, and rows of JPEG blocks in a tile."""
TEXTURE_COUNT = 200
TRAINING_STARTUP_SCRIPT = """
import sys
from insulens.data.io.loader import load_dataset
from insulens.data.duplicates.leakage import remove_leaked_samples
dataset = load_dataset(sys.argv[1])
dataset.compute_fingerprint()
remove_leaked_samples(dataset, "val")
"""


def create_texture(rng: Generator) -> np.ndarray:
    image = np.full((HEIGHT, WIDTH, 3), 128, np.float32)
    for scale, contrast in (160, 25), (40, 22), (10, 14), (3, 6):
        noise = rng.standard_normal((HEIGHT // scale, WIDTH // scale), np.float32) * contrast
        image += cv2.resize(noise, (WIDTH, HEIGHT))[..., None]
    return (image + rng.uniform(-10, 10, 3)).clip(0, 255).astype(np.uint8)


def encode_tiles(rng: Generator) -> tuple[bytes, list[list[bytes]]]:
    """Return a JPEG header and tiles as lists of restart intervals, which can be reordered."""
    options = [
        cv2.IMWRITE_JPEG_QUALITY,
        85,
        cv2.IMWRITE_JPEG_RST_INTERVAL,
        WIDTH // BLOCK // TILES_X,
    ]
    tiles = []
    for _ in range(TEXTURE_COUNT):
        content = cv2.imencode(".jpg", create_texture(rng), options)[1].tobytes()
        scan = content.index(b"\xff\xda") + 14
        strips = np.array(re.split(rb"\xff[\xd0-\xd7]", content[scan:-2]), object)
        tiles += (
            strips.reshape(TILES_Y, TILE_ROWS, TILES_X)
            .swapaxes(1, 2)
            .reshape(-1, TILE_ROWS)
            .tolist()
        )
    return content[:scan], tiles


def assemble_jpeg(header: bytes, tiles: list[list[bytes]], rng: Generator) -> bytes:
    tile_indices = rng.integers(len(tiles), size=(TILES_Y, TILES_X)).tolist()
    strips = [
        tiles[tile][row] for band in tile_indices for row in range(TILE_ROWS) for tile in band
    ]
    delimited = [strip + bytes([0xFF, 0xD0 + index % 8]) for index, strip in enumerate(strips)]
    return header + b"".join(delimited)[:-1] + b"\xd9"


def generate_dataset(directory: Path, count: int) -> int:
    """Write `count` photos to `directory`, and return the number of leaks among them."""
    rng = np.random.default_rng(0)
    header, tiles = encode_tiles(rng)
    splits = ["train"] * 7 + ["val"] * 2 + ["test"]
    for name in (f"{kind}/{split}" for kind in ("images", "labels") for split in set(splits)):
        (directory / name).mkdir(parents=True)
    config = "".join(f"{split}: images/{split}\n" for split in set(splits))
    (directory / "data.yaml").write_text(
        config + "names: [insulator, breakage, flashover, string_drop]"
    )
    for number in range(count):
        split, content = splits[number % 10], assemble_jpeg(header, tiles, rng)
        if number % 100 == 7:
            original = cv2.imread(str(directory / f"images/train/{number - 7}.jpg"))
            content = cv2.imencode(".jpg", original[:, ::-1], [cv2.IMWRITE_JPEG_QUALITY, 60])[1]
        (directory / f"images/{split}/{number}.jpg").write_bytes(content)
        boxes = rng.uniform((0.3, 0.3, 0.02, 0.02), (0.7, 0.7, 0.5, 0.5), (3, 4)).round(6)
        rows = (f"{rng.integers(4)} {x} {y} {w} {h}\n" for x, y, w, h in boxes.tolist())
        (directory / f"labels/{split}/{number}.txt").write_text("".join(rows))
    return len(range(7, count, 100))


def measure_process(*arguments: str | Path) -> tuple[str, float]:
    """Run Python, and return table cells (seconds, CPU seconds, peak MB) and the seconds."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"{arguments} failed")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return f"{seconds:.1f} | {usage.ru_utime + usage.ru_stime:.1f} | {megabytes:.0f}", seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--temporary-directory", type=Path)
    options = parser.parse_args()
    print(f"{get_cpu_count()} cores\n")
    print("| Photos | Step | Seconds | CPU seconds | Peak MB | Photos a second | Leaks found |")
    print("|---" * 7 + "|")
    for count in options.photos:
        with tempfile.TemporaryDirectory(dir=options.temporary_directory) as temporary_directory:
            data, output = Path(temporary_directory, "data"), Path(temporary_directory, "check")
            leak_count = generate_dataset(data, count)
            cells, seconds = measure_process(
                "-m", "insulens", "data", "check", data, "--out", output
            )
            result = json.loads((output / "check.json").read_text())
            true_positive_count = sum(
                int(Path(leak["paths"][1]).stem) % 100 == 7 for leak in result["leaks"]
            )
            false_positive_count = result["copies"] - true_positive_count
            summary = f"{true_positive_count} of {leak_count}, and {false_positive_count} false"
            print(f"| {count:,} | `data check` | {cells} | {count / seconds:.0f} | {summary} |")
            cells, seconds = measure_process("-c", TRAINING_STARTUP_SCRIPT, data)
            print(
                f"| {count:,} | Training's start | {cells} | {count / seconds:.0f} | |", flush=True
            )


if __name__ == "__main__":
    main()
