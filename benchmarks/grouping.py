"""Measure the grouping of detections into findings on simulated towers.

    python -m benchmarks.grouping accuracy [--first-seed 10000] [--count 200] [--closeups]
    python -m benchmarks.grouping speed [--photos 3000 30000] [--flight DIR]

Seeds below 10000 were used for tuning. `speed` times simulated towers or, with `--flight`, copies
of that directory's largest site, which it compares with the time of `detect` on the same photos.
"""

import argparse
import math
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.simulated_flights import (
    SPAN,
    build_simulated_flight,
    count_pairs,
    list_true_defects,
)
from benchmarks.tower_simulation import simulate_tower
from insulens import Detector, inspect
from insulens.inspection.aggregation.flight import LocatedPhoto, build_flight
from insulens.inspection.aggregation.result import aggregate_results
from insulens.inspection.aggregation.severities import build_default_table
from insulens.inspection.storage.decisions import FindingDecision
from insulens.media.discovery import find_inputs
from insulens.media.geodesy import apply_offset
from insulens.runtime.streaming import stream_results

PHOTOS_PER_TOWER, DISTINCT_TOWER_COUNT = 10, 30


def measure_accuracy(seeds, has_closeups):
    totals, errors, hidden_count, defect_count = defaultdict(lambda: np.zeros(4)), [], 0, 0
    seconds = photo_count = 0
    for seed in seeds:
        tower = simulate_tower(seed, has_closeups=has_closeups)
        flight, start = build_simulated_flight([tower]), time.process_time()
        findings = aggregate_results(flight, [], build_default_table()).findings.values()
        seconds, photo_count = (
            seconds + time.process_time() - start,
            photo_count + len(tower.photos),
        )
        for tag in ("all", *tower.tags):
            totals[tag] += count_pairs(tower, findings)
        listed_indices = set()
        for finding in findings:
            indices = list_true_defects(tower, finding)
            listed_indices.add(index := max(indices, key=indices.count))
            if index in range(len(tower.defects)) and finding.view_count > 2 and finding.point:
                errors.append(math.dist(finding.point, tower.defects[index].point))
        detected_indices = {i for photo in tower.photos for *_, i in photo.defects} - {None}
        defect_count += len(detected_indices)
        hidden_count += len(detected_indices - listed_indices)
    for tag, (correct, joined, joined_true, true) in sorted(totals.items()):
        print(f"{tag:18} precision {correct / joined:.3f}, recall {joined_true / true:.3f}")
    print(f"{hidden_count} of {defect_count} detected defects are the majority of no finding")
    print(
        f"position error: median {np.median(errors):.1f} m, 90% {np.percentile(errors, 90):.1f} m"
    )
    print(f"{1000 * seconds / photo_count:.0f} ms of CPU time for each photo")


def measure_detection_seconds(paths):
    """Return the wall-clock time of `detect` for each photo."""
    detector, inputs = Detector.load(thread_count=1), find_inputs(paths)
    list(stream_results(detector, inputs))
    start = time.perf_counter()
    photo_count = len(list(stream_results(detector, inputs * 5)))
    return (time.perf_counter() - start) / photo_count


def copy_site(run, photos, photo_count):
    """Return a flight with `photo_count` copies of `photos`, in sites that are `SPAN` apart."""
    copies = []
    for index in range(photo_count):
        site_index, photo_index = divmod(index, len(photos))
        observation = photos[photo_index].observation
        north, east = divmod(site_index, 100)
        position = apply_offset(observation.pose.position, SPAN * east, SPAN * north)
        pose = replace(observation.pose, position=position)
        observation = replace(observation, digest=str(index), pose=pose)
        copies.append(LocatedPhoto(str(index), f"{index}.jpg", f"/{index}.jpg", observation))
    return build_flight(run, copies)


def measure_speed(photo_counts, flight_directory):
    towers = [simulate_tower(10_000 + x, 0, PHOTOS_PER_TOWER) for x in range(DISTINCT_TOWER_COUNT)]
    table, detection_seconds = build_default_table(), None
    if flight_directory:
        with tempfile.TemporaryDirectory() as directory:
            result = inspect(flight_directory, directory)
        photos = max((model.photos for model in result.site_models.values()), key=len)
        detection_seconds = measure_detection_seconds([photo.source_path for photo in photos])
    for photo_count in photo_counts:
        if flight_directory:
            flight = copy_site(result.flight.run, photos, photo_count)
        else:
            indices = range(photo_count // PHOTOS_PER_TOWER)
            flight = build_simulated_flight([towers[x % len(towers)] for x in indices])
        start = time.perf_counter()
        findings = list(aggregate_results(flight, [], table).findings.values())
        seconds = time.perf_counter() - start
        print(f"{photo_count} photos, {len(findings)} findings: {seconds:.1f} s")
        if detection_seconds:
            total_seconds = photo_count * detection_seconds
            print(f"  {seconds / total_seconds:.1%} of the detection's {total_seconds:.0f} s")
        decisions = [FindingDecision(finding.regions, "confirmed") for finding in findings]
        for decided_count in (0, len(decisions) - 9):
            times = []
            for count in range(decided_count, decided_count + 9):
                start = time.perf_counter()
                aggregate_results(flight, decisions[:count], table)
                times.append(time.perf_counter() - start)
            print(f"  a decision after {decided_count} others: {1000 * np.median(times):.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=["accuracy", "speed"])
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--photos", type=int, nargs="+", default=[3000, 30_000])
    parser.add_argument("--flight", type=Path)
    parser.add_argument("--closeups", action="store_true")
    options = parser.parse_args()
    if options.measurement == "accuracy":
        measure_accuracy(
            range(options.first_seed, options.first_seed + options.count), options.closeups
        )
    else:
        measure_speed(options.photos, options.flight)


if __name__ == "__main__":
    main()
