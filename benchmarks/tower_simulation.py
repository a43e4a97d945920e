"""Simulated orbits of towers: boxes and noisy poses with known ground truth, and no images.

The projection is written independently of `insulens.inspection.geometry`.
"""

import math
from dataclasses import dataclass, field

import numpy as np

WIDTH, HEIGHT = 4000, 2250
DISC_PITCH, DISC_DIAMETER, TWIN_SPACING = 0.146, 0.26, 0.45
DEFECT_LABELS = ("string_drop", "breakage", "flashover")


@dataclass
class SimulatedString:
    tower_end: np.ndarray
    direction: np.ndarray
    disc_count: int

    def get_disc_center(self, index):
        return self.tower_end + index * DISC_PITCH * self.direction


@dataclass
class SimulatedDefect:
    string: SimulatedString
    disc_index: int
    label: str

    @property
    def point(self):
        return self.string.get_disc_center(self.disc_index)


@dataclass
class SimulatedPhoto:
    """The reported pose, in meters and degrees, and the detections."""

    position: np.ndarray
    heading: float
    pitch: float
    focal_length: float
    time: float
    string_boxes: list = field(default_factory=list)
    string_indices: list = field(default_factory=list)
    """The string of each true box. The false boxes follow them in `string_boxes`."""
    defects: list = field(default_factory=list)
    """(box, label, defect index or None for a false box). A neighbor's defects are last."""
    weak_defects: list = field(default_factory=list)


@dataclass
class SimulatedTower:
    strings: list[SimulatedString]
    defects: list[SimulatedDefect]
    photos: list[SimulatedPhoto]
    tags: set[str]


def build_strings(rng, is_double, is_tension, is_twin, offset=(0, 0, 0)):
    """Return the strings of one or two three-phase circuits."""
    bearing, base_height = rng.uniform(0, 2 * math.pi), rng.uniform(14, 25)
    along = np.array([math.sin(bearing), math.cos(bearing), 0])
    across, up = np.array([along[1], -along[0], 0]), np.array([0, 0, 1.0])
    arms = [(-3.5, 0), (3.5, 0), (2.2, 4)]
    if is_double:
        arms = [(side * arm, 4 * tier) for tier, arm in enumerate((3, 4, 2.6)) for side in (-1, 1)]
    disc_count, strings = int(rng.integers(7, 16)), []
    for arm, height in arms:
        attachment = offset + arm * across + (base_height + height) * up
        for side in (-1, 1) if is_tension else (0,):
            direction = 0.98 * side * along - 0.2 * up if side else -up
            for shift in (-0.5, 0.5) if is_twin else (0,):
                tower_end = attachment + 0.9 * side * along
                tower_end += shift * TWIN_SPACING * (across if side else along)
                strings.append(SimulatedString(tower_end, direction, disc_count))
    return strings


def build_defects(rng, strings, is_twin):
    """Return 1 to 4 defects. A third of the later ones are on the previous string or its twin."""
    defects, string_index, label = {}, 0, DEFECT_LABELS[0]
    for number in range(rng.integers(1, 5)):
        if number and rng.random() < 1 / 3:
            string_index ^= int(is_twin and rng.random() < 0.5)
        else:
            string_index = int(rng.integers(len(strings)))
            label = str(rng.choice(DEFECT_LABELS, p=(0.6, 0.2, 0.2)))
        disc_index = int(rng.integers(strings[string_index].disc_count))
        defects[string_index, disc_index] = SimulatedDefect(
            strings[string_index], disc_index, label
        )
    return list(defects.values())


def build_projection(position, heading, pitch, roll, focal_length):
    """Return a function from a point to its pixel coordinates and a disc's radius there."""

    def build_rotation(angle, first, second):
        matrix = np.eye(3)
        matrix[first, first] = matrix[second, second] = math.cos(math.radians(angle))
        matrix[second, first] = math.sin(math.radians(angle))
        matrix[first, second] = -matrix[second, first]
        return matrix

    rotation = build_rotation(-heading, 0, 1) @ build_rotation(pitch, 1, 2)
    rotation = rotation @ build_rotation(roll, 2, 0)

    def project_point(point):
        right, depth, up = (point - position) @ rotation
        if depth < 1:
            return np.array([-1e6, -1e6]), 0.0
        scale = focal_length / depth
        return np.array(
            [WIDTH / 2 + right * scale, HEIGHT / 2 - up * scale]
        ), scale * DISC_DIAMETER / 2

    return project_point


def detect_box(rng, project_point, points):
    """Return the noisy box around discs at `points`, or None if less than half is in the photo."""
    circles = [project_point(point) for point in points]
    lower = np.min([center - radius for center, radius in circles], axis=0)
    upper = np.max([center + radius for center, radius in circles], axis=0)
    sizes = np.tile(upper - lower, 2)
    box = np.concatenate([lower, upper]) + rng.normal(0, 1, 4) * (
        0.02 * sizes + 0.15 * circles[0][1]
    )
    box = box.clip(0, (WIDTH, HEIGHT) * 2)
    is_visible = (
        min(radius for _, radius in circles) > 3 and (box[2:] - box[:2] > sizes[:2] / 2).all()
    )
    return tuple(box.round(1).tolist()) if is_visible else None


def detect_objects(rng, photo, project_point, strings, defects):
    """Add the boxes of `strings` and `defects` to `photo`, with misses and false boxes."""
    for index, string in enumerate(strings):
        first, last = 0, string.disc_count - 1
        if rng.random() < 0.1:  # The lattice hides one end.
            first, last = (0.3 * last, last) if rng.random() < 0.5 else (0, 0.7 * last)
        box = detect_box(rng, project_point, map(string.get_disc_center, (first, last)))
        if box and rng.random() < 0.85:
            photo.string_boxes.append(box)
            photo.string_indices.append(index)
    for _ in range(rng.poisson(0.3)):
        corner, size = rng.uniform(0, (WIDTH - 500, HEIGHT - 500)), rng.uniform(60, 500, 2)
        photo.string_boxes.append((*corner.tolist(), *(corner + size).tolist()))
    for index, defect in enumerate(defects):
        box, draw = detect_box(rng, project_point, [defect.point]), rng.random()
        label = defect.label if rng.random() < 0.95 else str(rng.choice(DEFECT_LABELS))
        if box and draw < 0.85:
            detections = photo.defects if draw < 0.7 else photo.weak_defects
            detections.append((box, label, index))
    for detections, rate in ((photo.defects, 0.1), (photo.weak_defects, 0.5)):
        for _ in range(rng.poisson(rate)):
            string = strings[rng.integers(len(strings))]
            point = string.get_disc_center(rng.integers(string.disc_count))
            is_intact = all(math.dist(point, defect.point) > 0.01 for defect in defects)
            if is_intact and (box := detect_box(rng, project_point, [point])):
                detections.append((box, str(rng.choice(DEFECT_LABELS)), None))


def simulate_tower(seed, flight_seed=0, photo_count=None, has_closeups=False):
    """Orbit a random tower at the origin. `flight_seed` selects another flight of it.

    With `has_closeups`, the camera zooms in on one string after another instead.
    """
    rng = np.random.default_rng(seed)
    probabilities = {"double circuit": 0.5, "tension": 0.35, "twin strings": 0.35}
    probabilities |= {"two take-offs": 0.3, "neighboring tower": 0.3}
    tags = {tag for tag, probability in probabilities.items() if rng.random() < probability}
    is_twin = "twin strings" in tags
    strings = build_strings(rng, "double circuit" in tags, "tension" in tags, is_twin)
    defects = build_defects(rng, strings, is_twin)
    all_strings, all_defects = list(strings), list(defects)
    if "neighboring tower" in tags:
        neighbor = build_strings(rng, True, False, False, np.array([rng.uniform(45, 90), 0, 0]))
        all_strings += neighbor
        all_defects += build_defects(rng, neighbor, False)

    rng = np.random.default_rng([seed, flight_seed])
    photo_count = photo_count or int(rng.integers(10, 31))
    drift_deviation, drift_seconds = rng.uniform(1, 3), rng.uniform(60, 300)
    drift = rng.normal(0, 1, 3)
    # Half of the yaw variance is a bias of the flight, and half is independent between photos.
    yaw_deviation = rng.uniform(2, 8) / math.sqrt(2)
    yaw_bias, takeoff_offset = rng.normal(0, yaw_deviation), 0.0
    focal_length = rng.choice([2700, 2700, 4500])
    reported_focal_length = focal_length * rng.normal(1, 0.04)
    radius, azimuth = rng.uniform(11, 24), rng.uniform(0, 2 * math.pi)
    heights = [string.tower_end[2] for string in strings]
    photos, time = [], 0.0
    for index in range(photo_count):
        interval = rng.uniform(3, 20)
        if "two take-offs" in tags and index == photo_count // 2:
            interval, takeoff_offset = 600, rng.normal(0, 3)
        time += interval
        correlation = math.exp(-interval / drift_seconds)
        drift = correlation * drift + rng.normal(0, math.sqrt(1 - correlation**2), 3)
        azimuth += rng.uniform(0, 4 * math.pi / photo_count)
        distance, target_height = (
            radius + rng.uniform(-1, 1),
            rng.uniform(min(heights), max(heights)),
        )
        position = np.array([math.sin(azimuth), math.cos(azimuth), 0]) * distance
        position[2] = target_height + rng.uniform(-1, 7)
        heading = math.degrees(azimuth) + 180 + rng.normal(0, 6)
        pitch = math.degrees(math.atan2(target_height - 1 - position[2], distance))
        if has_closeups:
            string = strings[index * len(strings) // photo_count]
            target = string.get_disc_center(string.disc_count / 2)
            azimuth, distance = math.atan2(*target[:2]) + rng.normal(0, 0.5), rng.uniform(8, 16)
            position = target + np.array(
                [math.sin(azimuth) * distance, math.cos(azimuth) * distance, 2]
            )
            heading, pitch = math.degrees(azimuth) + 180, -math.degrees(math.atan2(2, distance))
            focal_length = reported_focal_length = 800 * distance
        photo = SimulatedPhoto(
            position + drift * (drift_deviation, drift_deviation, 0.6) + (0, 0, takeoff_offset),
            (heading + yaw_bias + rng.normal(0, yaw_deviation)) % 360,
            pitch + rng.normal(0, 0.5),
            reported_focal_length,
            time,
        )
        project_point = build_projection(position, heading, pitch, rng.normal(0, 0.4), focal_length)
        detect_objects(rng, photo, project_point, all_strings, all_defects)
        photos.append(photo)
    return SimulatedTower(strings, defects, photos, tags)
