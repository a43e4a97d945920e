"""Small simulated flights without missed or false boxes, which tests then edit."""

import math

import numpy as np
from msgspec.structs import replace

from benchmarks import tower_simulation as simulation
from benchmarks.simulated_flights import build_simulated_flight
from insulens.inspection.aggregation.result import aggregate_results
from insulens.inspection.aggregation.severities import build_default_table
from insulens.inspection.geometry.discs import DiscLayout

DISC_COUNT = 9
STRINGS = [
    simulation.SimulatedString(np.array(tower_end), np.array([0, 0, -1.0]), DISC_COUNT)
    for tower_end in ([0, 3.5, 21.3], [0, -3.5, 21.3], [0, 2.2, 25.3])
]


def build_tower(*defects, seed=0, photo_count=5, height_offset=0.0):
    """Photograph `STRINGS` from the west. Each defect is (string, disc from 1, class)."""
    rng = np.random.default_rng(seed)
    defects = [
        simulation.SimulatedDefect(STRINGS[x], disc - 1, label) for x, disc, label in defects
    ]
    gps_error, photos = [*rng.normal(0, 1, 2), height_offset], []
    for index, heading in enumerate(np.linspace(55, 125, photo_count).tolist()):
        east, north = math.sin(math.radians(heading)), math.cos(math.radians(heading))
        position = np.array([-14 * east, -14 * north, 25])
        photo = simulation.SimulatedPhoto(
            position + gps_error, heading + rng.normal(0, 2), -10, 2700, 8 * index
        )
        project_point = simulation.build_projection(position, heading, -10, 0, 2700)
        photo.layouts = []
        for string in STRINGS:
            ends = [string.get_disc_center(x) for x in (DISC_COUNT - 1, 0)]
            photo.string_boxes.append(simulation.detect_box(rng, project_point, ends))
            start, end = (tuple(project_point(x)[0].tolist()) for x in ends)
            photo.layouts.append(DiscLayout(DISC_COUNT, start, end, 0))
        for number, defect in enumerate(defects):
            photo.defects.append(
                (simulation.detect_box(rng, project_point, [defect.point]), defect.label, number)
            )
        photos.append(photo)
    return simulation.SimulatedTower(STRINGS, defects, photos, set())


def build_flight(*towers, **options):
    flight = build_simulated_flight(towers, **options)
    source_photos = [photo for tower in towers for photo in tower.photos]
    for photo, source in zip(flight.photos.values(), source_photos, strict=True):
        pairs = zip(photo.observation.strings, source.layouts, strict=False)
        photo.observation.strings = [replace(string, discs=layout) for string, layout in pairs]
    return flight


def fail_strings(flight, photo_id, string_indices, reason="blurred"):
    observation = flight.photos[photo_id].observation
    observation.reasons = [reason]
    for index in string_indices:
        observation.strings[index] = replace(observation.strings[index], reasons=[reason])


def aggregate_flight(flight, *decisions):
    return aggregate_results(flight, decisions, build_default_table())
