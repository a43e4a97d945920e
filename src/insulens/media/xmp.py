"""A tolerant reader for the XMP fields that drones write. Some packets are not well-formed XML."""

import html
import math
import re

_FIELD_PATTERN = re.compile(r"""[\s<]([\w.-]+):(\w+)\s*(?:=\s*["']|>)([^"'<]*)""")
_QUALIFIED_PREFIXES = ("camera", "exif")
"""These namespaces reuse the makers' field names with other conventions."""
_SKYDIO_ORIENTATION_PATTERN = re.compile(
    r"<[\w.-]+:CameraOrientationNED\b(.*?)(?:/>|</[\w.-]+:CameraOrientationNED)", re.DOTALL
)
_BAND_NAME_PATTERN = re.compile(r":BandName>(?:\s*<[^<>/]*>)*([^<]*)")


def parse_xmp_fields(packet: bytes | str) -> dict[str, str]:
    """Return the attributes and simple elements of the XMP `packet` by lowercase name.

    A name has no prefix, except `camera:` (Pix4D's schema), `exif:`, and `ned:` for the members of
    Skydio's `CameraOrientationNED` structure.
    """
    text = packet.decode(errors="replace") if isinstance(packet, bytes) else str(packet)
    fields: dict[str, str] = {}
    for prefix, name, value in _FIELD_PATTERN.findall(text):
        key = f"{prefix}:{name}" if prefix.lower() in _QUALIFIED_PREFIXES else name
        if value.strip():
            fields.setdefault(key.lower(), html.unescape(value).strip())
    if orientation := _SKYDIO_ORIENTATION_PATTERN.search(text):
        for _, name, value in _FIELD_PATTERN.findall(orientation[1]):
            fields[f"ned:{name.lower()}"] = value.strip()
    if band_name := _BAND_NAME_PATTERN.search(text):
        fields["camera:bandname"] = band_name[1].strip()
    return fields


def parse_number(value: object) -> float | None:
    """Parse a tag value or text such as `+15.90` or `61/100`. Return None unless it is finite."""
    numerator, _, denominator = str(value).partition("/")
    try:
        number = float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        return None
    return number if math.isfinite(number) else None


def get_number(fields: dict[str, str], *names: str) -> float | None:
    """Return the value of the first of `names` that is a number in `fields`."""
    numbers = (parse_number(fields.get(name)) for name in names)
    return next((number for number in numbers if number is not None), None)
