"""The time of a review decision and of a work order in a large inspection.

    python benchmarks/review_scale.py FLIGHT [--towers 300] [--defects 500]

FLIGHT is a directory of drone photos of one tower. They are inspected once, and their stored
results are replicated for each tower, so that no inference at that scale is necessary.
"""

import argparse
import hashlib
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

import cv2
from msgspec.structs import replace

from insulens import inspect
from insulens.core.records import Position
from insulens.inspection.review.session import ReviewSession
from insulens.inspection.storage.crops import get_crop_name, get_overview_name
from insulens.inspection.storage.database import InspectionDatabase
from insulens.inspection.towers.register import Tower
from insulens.media.drawing import encode_jpeg
from insulens.media.photos import read_photo

PHOTOS_PER_TOWER = 10
TOWER_SPACING_DEGREES = 0.003


def replicate_inspection(directory, tower_count):
    """Replace the photos of the inspection in `directory` with shifted duplicates at each tower."""
    with closing(InspectionDatabase(directory)) as database, database.begin_transaction():
        records = database.read_files()
        crops = {name: database.read_crop(name) for name in database.list_crop_names()}
        database.delete_files(records)
        positions = [record.observations[0].pose.position for record in records.values()]
        latitude = statistics.median(position.latitude for position in positions)
        longitude = statistics.median(position.longitude for position in positions)
        towers = []
        for tower_index in range(tower_count):
            offset = tower_index * TOWER_SPACING_DEGREES
            towers.append(Tower(f"T-{tower_index}", "Line A", latitude + offset, longitude))
            for index, record in enumerate(islice(cycle(records.values()), PHOTOS_PER_TOWER)):
                (observation,), name = record.observations, f"{tower_index:04}/{index}.jpg"
                digest, pose = hashlib.sha256(name.encode()).hexdigest()[:20], observation.pose
                position = Position(pose.position.latitude + offset, pose.position.longitude)
                duplicate = replace(
                    observation, digest=digest, pose=replace(pose, position=position)
                )
                database.write_file(
                    None, replace(record, relative_path=name, observations=[duplicate])
                )
                database.write_crops(
                    {
                        crop_name.replace(observation.digest, digest): content
                        for crop_name, content in crops.items()
                        if crop_name.startswith(observation.digest)
                    }
                )
        database.write_run(replace(database.read_run(), towers=towers))


def make_crops_distinct(directory):
    """Draw a number on each crop in use, as both file formats store identical images only once."""
    with ReviewSession(directory) as session:
        findings = session.result.active_findings
    views = [finding.occurrences[0] for finding in findings if finding.verdict == "confirmed"]
    names = {get_crop_name(x.image_id, x.box) for x in views}
    names |= {get_overview_name(x.image_id) for x in views}
    with closing(InspectionDatabase(directory)) as database, database.begin_transaction():
        for index, name in enumerate(names):
            pixels = read_photo(database.read_crop(name)).pixels.copy()
            cv2.putText(pixels, str(index), (4, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 0, 0))
            database.write_crops({name: encode_jpeg(pixels)})


def measure_call(function, *arguments, **options):
    """Return the wall and CPU seconds of a call."""
    start_times = time.perf_counter(), time.process_time()
    function(*arguments, **options)
    return time.perf_counter() - start_times[0], time.process_time() - start_times[1]


def print_row(title, seconds):
    print(f"| {title} | {1000 * seconds[0]:.0f} | {1000 * seconds[1]:.0f} |", flush=True)


def measure_review(directory, defect_count):
    print("| Work | ms | CPU ms |\n|---|---|---|")
    with ReviewSession(directory) as session:
        print_row("Write the outputs", measure_call(session.write_outputs))
    print_row("Open the inspection", measure_call(lambda: ReviewSession(directory).close()))
    with ReviewSession(directory) as session:

        def confirm_finding(finding_id):
            session.update_finding(finding_id, verdict="confirmed", action="Replace the string")
            return session.result

        result = session.result
        finding_ids = random.Random(0).sample(
            list(result.findings), min(defect_count, len(result.findings))
        )
        timings = [measure_call(confirm_finding, finding_id) for finding_id in finding_ids]
        title = f"Decide, {len(result.photos)} photos and {len(result.findings)} findings (median)"
        print_row(title, [statistics.median(values) for values in zip(*timings, strict=True)])


def measure_work_order(directory):
    start_time = time.perf_counter()
    command = [sys.executable, "-m", "insulens", "work-order", str(directory)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    peak_megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    seconds = time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime
    print_row(f"`insulens work-order`, peak {peak_megabytes:.0f} MB", seconds)


def prepare_and_review(directory, options):
    inspect(options.flight, directory)
    replicate_inspection(directory, options.towers)
    measure_review(directory, options.defects)
    make_crops_distinct(directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("flight", type=Path)
    parser.add_argument("--towers", type=int, default=300)
    parser.add_argument("--defects", type=int, default=500, help="findings to confirm")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        # In another process, as the command would otherwise inherit this one's peak memory.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(prepare_and_review, directory, options).result()
        measure_work_order(directory)


if __name__ == "__main__":
    main()
