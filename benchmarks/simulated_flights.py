"""Converts simulated towers to a `Flight`, and scores the grouping of its findings."""

import math
from collections import Counter
from datetime import datetime, timedelta

import numpy as np

from benchmarks.tower_simulation import DEFECT_LABELS, HEIGHT, WIDTH
from insulens.core.model_card import assign_roles
from insulens.core.records import Detection, Position
from insulens.inspection.aggregation.flight import LocatedPhoto, build_flight
from insulens.inspection.quality.rules import DEFAULT_LIMITS
from insulens.inspection.storage.records import (
    InspectionSettings,
    Observation,
    RunRecord,
    StringObservation,
)
from insulens.inspection.towers.register import Tower
from insulens.media.geodesy import apply_offset
from insulens.media.pose import Pose

ORIGIN, SPAN = Position(47.0, 8.0), 300.0
CLASSES = ("insulator", *DEFECT_LABELS)
SETTINGS = InspectionSettings(
    version="",
    model_name="simulation",
    fingerprint="",
    mode="zoom",
    device="cpu",
    classes=CLASSES,
    roles=assign_roles(CLASSES),
    thresholds=dict.fromkeys(CLASSES, 0.25),
    limits=DEFAULT_LIMITS,
    training_data="",
    training_data_gaps="",
)


def convert_photo(photo, name, tower_position, start):
    east, north, altitude = photo.position.tolist()
    field_of_view = math.degrees(2 * math.atan(WIDTH / 2 / photo.focal_length))
    position = apply_offset(tower_position, east, north)
    observation = Observation(
        digest=f"{start:%y%m%d}-{name}",
        captured=(start + timedelta(seconds=round(photo.time))).isoformat(),
        width=WIDTH,
        height=HEIGHT,
        pose=Pose(position, "exif", photo.heading, photo.pitch, altitude, field_of_view),
        defects=[Detection(label, 0.6, box) for box, label, _ in photo.defects],
        weak_detections=[Detection(label, 0.1, box) for box, label, _ in photo.weak_defects],
        strings=[StringObservation(box=box) for box in photo.string_boxes],
    )
    return LocatedPhoto(name, f"{name}.jpg", f"/{name}.jpg", observation)


def build_simulated_flight(towers, start=datetime(2026, 4, 14), previous=None, **tower_fields):
    """Return a flight of `towers`, named T0, T1 and so on. A photo's id is "tower-photo"."""
    sites, photos = [], []
    for number, tower in enumerate(towers):
        position = apply_offset(ORIGIN, SPAN * number, 0)
        sites.append(Tower(f"T{number}", "", position.latitude, position.longitude, **tower_fields))
        tower_start = start + timedelta(minutes=25 * number)
        for index, photo in enumerate(tower.photos):
            photos.append(convert_photo(photo, f"{number}-{index}", position, tower_start))
    run = RunRecord(
        settings=SETTINGS,
        finished_at=start.isoformat(),
        note=None,
        towers=sites,
        max_distance=100,
        previous=previous,
    )
    return build_flight(run, photos)


def list_true_defects(tower, finding):
    """Return the defect index of each occurrence of `finding`, or None for a false box."""
    indices = []
    for occurrence in finding.occurrences:
        photo = tower.photos[int(occurrence.photo_id.split("-")[1])]
        indices += [i for box, _, i in photo.defects + photo.weak_defects if box == occurrence.box][
            :1
        ]
    return indices


def count_pairs(tower, findings):
    """Return the correct and all joined pairs, then the joined and all true pairs.

    The first two give the precision, and include weak occurrences. The last two give the recall,
    over the boxes above the threshold.
    """

    def count_equal_pairs(indices):
        return sum(math.comb(n, 2) for index, n in Counter(indices).items() if index is not None)

    counts = np.zeros(4)
    for finding in findings:
        indices = list_true_defects(tower, finding)
        strong = [i for i, x in zip(indices, finding.occurrences, strict=True) if not x.is_weak]
        counts[:3] += (
            count_equal_pairs(indices),
            math.comb(len(indices), 2),
            count_equal_pairs(strong),
        )
    counts[3] = count_equal_pairs(index for photo in tower.photos for *_, index in photo.defects)
    return counts
