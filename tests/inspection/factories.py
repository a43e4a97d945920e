"""Factories for geotagged photos, videos and tower registers that `fakes.ColorBackend` can read."""

import csv
import math

import cv2
import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD

from insulens.core.records import Position
from insulens.media.geodesy import EARTH_RADIUS

BREAKAGE_COLOR, FLASHOVER_COLOR, BORDERLINE_COLOR = (230, 20, 20), (20, 20, 230), (230, 20, 230)
STRING_BOX = (40, 80, 280, 144)
LEFT_BOX, RIGHT_BOX = (80, 96, 112, 128), (192, 96, 224, 128)


def render_scene(*rectangles, string_box=STRING_BOX, size=(320, 240), seed=0):
    """Render gray noise, a green checkerboard in `string_box`, and each (color, box) rectangle."""
    noise = np.random.default_rng(seed).integers(90, 190, (size[1] // 8, size[0] // 8), np.uint8)
    pixels = np.dstack([cv2.resize(noise, size)] * 3)
    if string_box:
        x1, y1, x2, y2 = string_box
        rows, columns = (np.mgrid[y1:y2, x1:x2] + 16) // 32
        pixels[y1:y2, x1:x2] = np.where(
            (rows + columns)[..., None] % 2, (60, 230, 60), (10, 90, 10)
        )
    for color, (x1, y1, x2, y2) in rectangles:
        pixels[y1:y2, x1:x2] = color
    return pixels


def build_position(east, north):
    """Return the position `east` and `north` meters from 47° N, 8° E."""
    degrees_per_meter = 180 / math.pi / EARTH_RADIUS
    longitude = 8 + east * degrees_per_meter / math.cos(math.radians(47))
    return Position(47 + north * degrees_per_meter, longitude)


def write_photo(path, pixels, position=None, heading=None, **save_options):
    exif = Image.Exif()
    if position:
        gps_tags = exif.get_ifd(IFD.GPSInfo)
        gps_tags[GPS.GPSLatitudeRef], gps_tags[GPS.GPSLongitudeRef] = "N", "E"
        gps_tags[GPS.GPSLatitude] = _to_sexagesimal(position.latitude)
        gps_tags[GPS.GPSLongitude] = _to_sexagesimal(position.longitude)
        if heading is not None:
            gps_tags[GPS.GPSImgDirection] = float(heading)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, exif=exif, quality=95, subsampling=0, **save_options)
    return path


def _to_sexagesimal(degrees):
    return float(int(degrees)), float(int(degrees * 60 % 60)), round(degrees * 3600 % 60, 4)


def write_video(path, frames):
    """Write 320×240 RGB `frames` at 2 frames per second."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 2, (320, 240))
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


def write_register(path, positions_by_name):
    rows = [
        (name, "A", position.latitude, position.longitude)
        for name, position in positions_by_name.items()
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("tower", "line", "latitude", "longitude"), *rows])
    return path


def write_flight(directory):
    """Write six photos and a register, and return the photo directory and the register's path.

    T1 has defects, T2 is clear, T3 is incomplete and T4 has no photo. f.jpg has no position.
    """
    photo_directory = directory / "photos"
    two_defects = (BREAKAGE_COLOR, LEFT_BOX), (FLASHOVER_COLOR, RIGHT_BOX)
    for name, pixels, offset, heading in [
        ("a.jpg", render_scene(*two_defects), (0, -20), 0),
        ("b.jpg", render_scene((BREAKAGE_COLOR, RIGHT_BOX), seed=1), (20, 0), 270),
        ("c.jpg", render_scene(seed=2), (200, -20), 0),
        ("d.jpg", render_scene(seed=3), (400, -20), 0),
        ("e.jpg", render_scene(string_box=None), (400, 20), 180),
    ]:
        write_photo(photo_directory / name, pixels, build_position(*offset), heading)
    write_photo(photo_directory / "f.jpg", render_scene((FLASHOVER_COLOR, LEFT_BOX), seed=4))
    towers = {f"T{index + 1}": build_position(200 * index, 0) for index in range(4)}
    return photo_directory, write_register(directory / "towers.csv", towers)
