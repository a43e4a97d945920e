"""Which camera of a multi-sensor payload recorded an image: thermal, wide or zoom."""

import re
from typing import Literal

import msgspec

Lens = Literal["", "wide", "zoom", "screen", "thermal"]
"""`screen` is a capture of the pilot's display. The empty string is any other visible camera."""

DJI_FILENAME_PATTERN = re.compile(
    r"(?P<prefix>DJI_(?:\d{8,14}_)?)(?P<number>\d{3,})_(?P<lens>THRM|WIDE|ZOOM|SCRN|[TWZSV])(?:_.*)?",
    re.IGNORECASE,
)
"""Matches the stem of a file as a DJI payload names it, with an optional waypoint name."""
_LENSES_BY_INITIAL: dict[str, Lens] = {"T": "thermal", "W": "wide", "Z": "zoom", "S": "screen"}
_SOURCE_FIELDS = ("imagesource", "camerasource", "cameraspectrum", "camera:bandname")
_LENS_PATTERNS: dict[Lens, str] = {
    "thermal": r"infrared|thermal|[lm]wir|^ir(camera)?$",
    "wide": "wide",
    "zoom": "zoom|tele",
    "": "visible|color|rgb",
}
_THERMAL_SENSOR_SIZES = {(640, 512), (1280, 1024), (336, 256), (320, 256)}
"""The formats of drones' microbolometers. No visible camera has their 5:4 aspect ratio."""
_THERMAL_PALETTES = {"whitehot", "blackhot", "ironred", "hotiron", "ironbow", "fulgurite"}
"""DJI's thermal cameras write the palette in the EXIF image description."""
_VISIBLE_ONLY_MODEL_PATTERN = re.compile(r"FC(?!2403)\d|L\dD|M\dE$|ZenmuseP1")
"""DJI cameras without a thermal sensor. FC2403 is the Mavic 2 Enterprise Dual."""


class CameraInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    """The camera that recorded a photo or video."""

    device: str = ""
    """The make and serial number, which identify a clock; empty if unknown."""
    lens: Lens = ""

    @property
    def is_thermal(self) -> bool:
        return self.lens == "thermal"


def identify_lens(
    stem: str,
    size: tuple[int, int],
    *,
    fields: dict[str, str] | None = None,
    model: str = "",
    description: str = "",
    is_radiometric: bool = False,
) -> Lens:
    """Return the lens of an image. The file name counts only if the metadata is inconclusive.

    Args:
        stem: The file name without its suffix.
        size: The stored width and height.
        fields: The result of `parse_xmp_fields`.
        model: The EXIF make and model, or an empty string if there are none.
        description: The EXIF image description.
        is_radiometric: Whether the file embeds raw temperature data.
    """
    source = " ".join(filter(None, map((fields or {}).get, _SOURCE_FIELDS))).lower()
    for lens, pattern in _LENS_PATTERNS.items():
        if re.search(pattern, source):
            return lens
    if is_radiometric or description.lower() in _THERMAL_PALETTES:
        return "thermal"
    if any(map(_VISIBLE_ONLY_MODEL_PATTERN.match, model.split())):
        return ""
    match = DJI_FILENAME_PATTERN.fullmatch(stem)
    named_lens = _LENSES_BY_INITIAL.get(match["lens"][0].upper(), "") if match else ""
    has_thermal_name = re.search(r"^IRX_|_(T|THRM|IR)$", stem, re.IGNORECASE)
    if size in _THERMAL_SENSOR_SIZES and (model or has_thermal_name):
        return "thermal"
    # A thermal camera's largest output is 1920×1080 or, with super-resolution, 1280×1024.
    return "" if named_lens == "thermal" and max(size) > 1920 else named_lens
