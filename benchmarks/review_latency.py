"""The response times of `insulens app` in Chromium, on a large inspection.

    python benchmarks/review_latency.py DIR [--count 25] [--dwell-seconds 1.0]

DIR is the --out of `insulens inspect`; the decisions go to a copy. If DIR does not exist, it is
generated with the tests' fake detector: 300 towers, 3,000 photos and 500 defects. The photos are
640×480, except that the first findings are in 20 MP photos of about 8 MB.

A screen's time runs from the navigation to the frame after its content appears. The list
starts opening the database, and the overview waits for that. A finding's time runs from the key
that confirms the previous one to the frame after its full photo is painted.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from server_process import run_server_process

sys.path.append(str(Path(__file__).parents[1]))
from insulens.inspection.pipeline import inspect
from tests.server import factories, fakes
from tests.server.browser import launch_browser

TOWER_COUNT, LARGE_PHOTO_COUNT, LARGE_PHOTO_SIZE = 300, 30, (5184, 3888)
AZIMUTHS = range(-25, 25, 5)
TOKEN = "benchmark"
MEASURE_SCREEN = """async (selector) => {
  while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return performance.now();
}"""
MEASURE_NEXT_KEY = """() => {
  const [stage, status] = ["stage", "save-status"].map((id) => document.getElementById(id));
  const previousId = stage.dataset.painted;
  const measureUntil = (predicate) => new Promise((resolve) => {
    addEventListener("keydown", async ({ timeStamp }) => {
      do await new Promise(requestAnimationFrame); while (!predicate());
      resolve(performance.now() - timeStamp);
    }, { once: true, capture: true });
  });
  window.latencies = Promise.all([
    measureUntil(() => ![previousId, ""].includes(stage.dataset.painted)),
    measureUntil(() => status.textContent === "Saved"),
  ]);
}"""


def generate_inspection(directory: Path) -> None:
    card = directory.with_name(f"{directory.name}-card")
    for number in range(1, TOWER_COUNT + 1):
        labels = ["insulator", "breakage", *(["flashover"] if number > 100 else [])]
        for index, azimuth in enumerate(AZIMUTHS):
            path = card / f"DJI_{number:03}{index}.JPG"
            factories.write_view(path, number, azimuth, labels, seed=10 * number + index)
            if index == 0 and number <= LARGE_PHOTO_COUNT:
                enlarge_photo(path)
    register_path = factories.write_register(card / "register.csv", TOWER_COUNT)
    inspect(card, directory, towers=register_path, model=fakes.build_detector())


def enlarge_photo(path: Path) -> None:
    """Resize the photo, and add the noise that gives it a camera file's size."""
    with Image.open(path) as image:
        metadata = {"exif": image.info["exif"], "xmp": image.info["xmp"]}
        pixels = np.asarray(image.resize(LARGE_PHOTO_SIZE, Image.Resampling.NEAREST))
    noise = np.random.default_rng(0).integers(0, 12, (*pixels.shape[:2], 1), np.uint8)
    Image.fromarray(np.minimum(pixels, 243) + noise).save(path, quality=94, **metadata)


def measure_app(url: str, count: int, dwell_seconds: float) -> list[tuple[str, float, int | None]]:
    """Return the description, the milliseconds and the target of each measurement."""
    rows = []
    with launch_browser() as browser:
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        page.set_default_timeout(120_000)
        for title, path, selector in (
            ("List of inspections", f"?token={TOKEN}", ".inspection"),
            ("Overview", "#/inspection/flight", ".plan svg"),
            ("Review, towers", "inspections/flight/#towers", ".row"),
            ("Review, first finding", "inspections/flight/", "#stage[data-painted^=F]"),
        ):
            page.goto("about:blank")
            page.goto(f"{url}/{path}", wait_until="commit")
            rows.append((title, page.evaluate(MEASURE_SCREEN, selector), 1000))
        print(page.locator("#progress-text").text_content())
        samples, photo_sizes = [], set()
        for _ in range(count):
            page.wait_for_timeout(dwell_seconds * 1000)
            page.evaluate(MEASURE_NEXT_KEY)
            page.keyboard.press("c")
            samples.append(page.evaluate("window.latencies"))
            photo_sizes.add(page.locator("#photo-details").text_content().rpartition("· ")[2])
        print(f"Displayed photos: {', '.join(sorted(photo_sizes))}")
        paint_times, save_times = zip(*samples, strict=True)
        p95 = statistics.quantiles(paint_times, n=20, method="inclusive")[-1]
        rows.append(("Next finding, median", statistics.median(paint_times), 100))
        rows.append(("Next finding, 95th percentile", p95, 100))
        rows.append(("Decision saved, median", statistics.median(save_times), None))
        start_time = time.perf_counter()
        download_url = f"{url}/inspections/flight/downloads/work-order.pdf?include_open=true"
        if not (response := page.request.get(download_url, timeout=600_000)).ok:
            sys.exit(response.text())
        rows.append(("Work order, both files", 1000 * (time.perf_counter() - start_time), 20_000))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--count", type=int, default=25, help="findings to confirm")
    parser.add_argument("--dwell-seconds", type=float, default=1.0, help="time at each finding")
    arguments = parser.parse_args()
    if not arguments.directory.exists():
        # A child's peak memory starts at its parent's, so generation uses a separate process.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(generate_inspection, arguments.directory.absolute()).result()
    with tempfile.TemporaryDirectory() as workspace:
        shutil.copytree(arguments.directory, Path(workspace, "flight"))
        options = "--directory", workspace, "--token", TOKEN, "--no-browser"
        with run_server_process("app", *options) as server:
            rows = measure_app(f"http://{server.address}", arguments.count, arguments.dwell_seconds)
    print("| Measurement | ms | Target |\n|---|---|---|")
    for title, milliseconds, target in rows:
        print(f"| {title} | {milliseconds:,.0f} | {target or ''} |")
    print(f"Server: peak {server.peak_megabytes:.0f} MB, {server.cpu_seconds:.1f} CPU seconds")
    sys.exit(any(target and milliseconds > target for _, milliseconds, target in rows))


if __name__ == "__main__":
    main()
