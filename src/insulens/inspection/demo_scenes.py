"""Synthetic photos of a 3D tower from known camera poses, with a drone's metadata."""

import io
import math
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image as PillowImage
from PIL.ExifTags import GPS, IFD, Base

from insulens.core.boxes import Image
from insulens.core.detections import Detections
from insulens.core.records import Position
from insulens.data.scenes import Scene
from insulens.data.scenes.objects import backgrounds, structures
from insulens.data.scenes.objects.discs import Disc, Material
from insulens.data.scenes.objects.strings import Layout, draw_string
from insulens.data.scenes.rendering.shading import Light
from insulens.data.weather import apply_weather
from insulens.inspection.geometry.camera import Array, project_points
from insulens.media.geodesy import apply_offset

DISC_COUNT = 9
_PHOTO_SIZE = (1280, 960)
_FOCAL_LENGTH_MM = 52
_FOCAL_LENGTH = _FOCAL_LENGTH_MM * math.hypot(*_PHOTO_SIZE) / math.hypot(36, 24)
_DISC_DIAMETER, _ARM_HEIGHT, _CAMERA_DISTANCE = 0.28, 21.0, 9.0
"""Meters."""
_STRING_OFFSETS = (-2.1, 0.0, 2.1)
"""Meters east of the tower's axis."""
_PITCH = -14.0
_STEEL_COLOR = np.array([96.0, 98, 104])


class PhotoSpec(NamedTuple):
    """The parameters of one synthetic photo."""

    tower: str
    material: Material
    heading: float
    """Degrees. The camera faces the tower."""
    defects: tuple[tuple[int, int, str], ...] = ()
    """The string from 0 in the west, the disc from 1 at the top, and the class of each."""
    has_motion_blur: bool = False


def render_photo(spec: PhotoSpec) -> Scene:
    """Render a cross-arm with three suspension strings, and return the image and ground truth."""
    camera, seed = _build_camera(spec), list(spec.tower.encode())
    rng = np.random.default_rng([*seed, int(spec.heading) % 360])
    image = backgrounds.render_landscape(rng, _PHOTO_SIZE, 1.6)
    _draw_steel(image, rng, camera)
    design_rng = np.random.default_rng(seed)
    disc = Disc.sample_design(
        design_rng, spec.material, Light.sample_daylight(design_rng, math.pi / 2)
    )
    half_length = (DISC_COUNT - 1) * disc.pitch * _DISC_DIAMETER / 2
    parts = []
    for index, east in enumerate(_STRING_OFFSETS):
        heights = _ARM_HEIGHT - 0.3 - half_length * np.arange(3)
        (top, center, bottom), depths = _project_to_pixels(camera, [(east, 0, x) for x in heights])
        diameter = _DISC_DIAMETER * _FOCAL_LENGTH / depths[1]
        angle = math.atan2(*(bottom - top)[::-1])
        structures.draw_shackles(image, rng, top, angle + math.pi, diameter)
        clamp = structures.draw_shackles(image, rng, bottom, angle, diameter)
        line_ends, _ = _project_to_pixels(camera, [(east, x, heights[2] - 0.4) for x in (-6, 60)])
        structures.draw_polyline(image, [line_ends[0], clamp, line_ends[1]], _STEEL_COLOR, 4)
        layout = Layout(tuple(center), diameter, DISC_COUNT, angle, math.radians(_PITCH))
        defects = {number - 1: label for string, number, label in spec.defects if string == index}
        string_rng = np.random.default_rng([*seed, index])
        parts.append(draw_string(image, string_rng, disc, layout, defects, bold=False))
    if spec.has_motion_blur:
        image = apply_weather(image, "motion_blur", rng, strength=0.6)
    return Scene(image, Detections.concatenate(parts))


def encode_photo(spec: PhotoSpec, tower_position: Position, captured: datetime) -> bytes:
    """Render `spec` as a JPEG file whose pose has a small GPS and compass error."""
    rng = np.random.default_rng(
        captured.toordinal() * 86_400 + captured.minute * 60 + captured.second
    )
    east, north, altitude = (_build_camera(spec)[:3] + rng.normal(0, (0.2, 0.2, 0.1))).tolist()
    position = apply_offset(tower_position, east, north)
    exif = PillowImage.Exif()
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "N",
        GPS.GPSLatitude: _to_sexagesimal(position.latitude),
        GPS.GPSLongitudeRef: "E",
        GPS.GPSLongitude: _to_sexagesimal(position.longitude),
    }
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: f"{captured:%Y:%m:%d %H:%M:%S}",
        Base.FocalLengthIn35mmFilm: _FOCAL_LENGTH_MM,
    }
    xmp = (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:drone-dji="http://www.dji.com/drone-dji/1.0/" '
        f'drone-dji:GimbalYawDegree="{spec.heading + rng.normal(0, 2):+.1f}" '
        f'drone-dji:GimbalPitchDegree="{_PITCH:+.1f}" '
        f'drone-dji:RelativeAltitude="{altitude:+.2f}"/>'
        "</rdf:RDF></x:xmpmeta>"
    )
    buffer = io.BytesIO()
    image = PillowImage.fromarray(render_photo(spec).image)
    image.save(buffer, "JPEG", quality=92, exif=exif, xmp=xmp.encode())
    return buffer.getvalue()


def _build_camera(spec: PhotoSpec) -> Array:
    heading, pitch = math.radians(spec.heading), math.radians(_PITCH)
    east, north = -_CAMERA_DISTANCE * math.sin(heading), -_CAMERA_DISTANCE * math.cos(heading)
    altitude = _ARM_HEIGHT - 0.7 - _CAMERA_DISTANCE * math.tan(pitch)
    return np.array([east, north, altitude, heading, pitch, 0, math.log(_FOCAL_LENGTH)])


def _project_to_pixels(
    camera: Array, points: list[tuple[float, float, float]]
) -> tuple[Array, Array]:
    offsets, depths = project_points(camera, points)
    return offsets + np.divide(_PHOTO_SIZE, 2), depths


def _draw_steel(image: Image, rng: Generator, camera: Array) -> None:
    """Draw a portal: a lattice girder on two legs."""
    lower, upper = _ARM_HEIGHT, _ARM_HEIGHT + 0.7
    beams = [((-3.4, z), (3.4, z)) for z in (lower, upper)]
    beams += [((x, upper), (1.2 * x, lower - 8)) for x in (-3.4, 3.4)]
    nodes = [(x, (lower, upper)[i % 2]) for i, x in enumerate(np.linspace(-3.4, 3.4, 13).tolist())]
    for ends in (*beams, *pairwise(nodes)):
        (start, end), depths = _project_to_pixels(camera, [(x, 0, z) for x, z in ends])
        structures.draw_beam(image, rng, start, end, _STEEL_COLOR, 0.07 * _FOCAL_LENGTH / depths[0])


def _to_sexagesimal(degrees: float) -> tuple[float, float, float]:
    minutes, seconds = divmod(degrees * 3600, 60)
    return *divmod(minutes, 60), round(seconds, 4)
