"""Parsing of a register's coordinates, and their conversion to WGS 84."""

import math
import re
from typing import Any

from insulens.core.records import Position
from insulens.system.errors import InsulensError

# Groups: hemisphere prefix, sign, degrees, minutes, seconds, hemisphere suffix.
_ANGLE_PATTERN = re.compile(
    r"""([NSEW])? \s* ([-+])? \s* (\d+(?:\.\d+)?(?:E[-+]\d+)?)
    (?: [°º\s:]+ (\d\d?(?:\.\d+)?) (?: ['′’\s:]+ (\d\d?(?:\.\d+)?) )? )?
    [°º'′’"″”\s]* ([NSEW])?""",
    re.VERBOSE,
)
_GROUPED_NUMBER_PATTERN = re.compile(r"([-+]?\d{1,3}([,.' ])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
"""A number with thousands separators. Groups: integer part, separator, fraction."""
_ASCII_PUNCTUATION = str.maketrans("．−–－\u00a0\u202f’", ".---  '")
_WGS84_PATTERN = re.compile(r"(?i)(.*\b(CRS84|4326|4979)|WGS[ -]?84)")
_AREA_MARGIN_DEGREES = 4
"""Utilities use a projection somewhat outside its official area, such as the next UTM zone."""
_CRS_HINT = "give the register's coordinate system with --crs, such as --crs EPSG:32633"


class CoordinateSystem:
    """A coordinate reference system, by any name that PROJ accepts. None is undeclared degrees."""

    def __init__(self, name: str | None) -> None:
        self.name, self.is_projected = name and "EPSG:4326", False
        self._transformer: Any = None
        self._area: Any = None
        if name is None or _WGS84_PATTERN.fullmatch(name.strip()):
            return
        import pyproj

        try:
            crs = pyproj.CRS.from_user_input(name.strip())
            if not (crs.is_projected or crs.is_geographic):
                raise pyproj.exceptions.CRSError("not a horizontal system on the Earth")
            self._transformer = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
        except pyproj.exceptions.ProjError:
            raise InsulensError(f"unknown coordinate system {name[:60]!r}: {_CRS_HINT}") from None
        authority = crs.to_authority()
        self.name = ":".join(authority) if authority else crs.name
        self.is_projected, self._area = crs.is_projected, crs.area_of_use

    def parse_position(self, x_text: str, y_text: str) -> Position:
        """Convert the text of a longitude and a latitude, or of an easting and a northing."""
        if not self.is_projected:
            latitude = _parse_degrees(y_text, "latitude", "NS")
            return self.convert_point(_parse_degrees(x_text, "longitude", "EW"), latitude)
        x, y = _parse_length(x_text, "easting"), _parse_length(y_text, "northing")
        if max(abs(x), abs(y)) < 181_000 and all(map(_is_decimal_degrees, (x_text, y_text))):
            x, y = x / 1000, y / 1000  # Three decimals, not a thousands separator.
        return self.convert_point(x, y)

    def convert_point(self, x: float, y: float) -> Position:
        """Convert `x` and `y`, or raise `InsulensError` if they are invalid in this system."""
        is_in_degree_range = abs(x) <= 180 and abs(y) <= 180
        if x == y == 0:
            raise InsulensError("the position is at 0, 0: correct it, or remove the tower")
        if self.is_projected and is_in_degree_range:
            raise InsulensError(
                f"{y}, {x} are degrees, but {self.name} is projected: use --crs EPSG:4326"
            )
        if not self.is_projected and not is_in_degree_range:
            raise InsulensError(f"x {x} and y {y} are not degrees: {_CRS_HINT}")
        if not self.is_projected and abs(y) > 90:
            raise InsulensError(
                f"latitude {y} and longitude {x} appear to be swapped (latitude must be between "
                "-90 and 90): swap them"
            )
        if self._transformer is None:
            return Position(y, x)
        if position := self._transform_point(x, y):
            return position
        hint = _CRS_HINT
        if self._transform_point(y, x):
            hint = "they appear to be swapped: name the columns with --column easting=HEADING"
        raise InsulensError(f"x {x} and y {y} are outside the area of {self.name}: {hint}")

    def _transform_point(self, x: float, y: float) -> Position | None:
        longitude, latitude = self._transformer.transform(x, y)
        if not (math.isfinite(longitude) and math.isfinite(latitude)):
            return None
        if self._area and self.is_projected:
            west, south, east, north = self._area.bounds
            margin, width = _AREA_MARGIN_DEGREES, (east - west) % 360 or 360
            is_inside = (longitude - west + margin) % 360 <= width + 2 * margin
            if not (is_inside and south - margin <= latitude <= north + margin):
                return None
        return Position(round(latitude, 8), round(longitude, 8))


def _is_decimal_degrees(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d{1,3}[.,]\d{3}", text))


def _parse_length(text: str, axis: str) -> float:
    """Parse `361250.2`, `361.250,2`, `6,194,200` or `361 250,2 m`."""
    if not text:
        raise InsulensError(f"no {axis}: add one, or remove the row")
    number = re.sub(r"\s*(m|ft)?\s*[EN]?$", "", text.translate(_ASCII_PUNCTUATION).lstrip("'"))
    if match := _GROUPED_NUMBER_PATTERN.fullmatch(number):
        number = f"{match[1].replace(match[2], '')}.{match[3] or 0}"
    if not re.fullmatch(r"[-+]?\d+([.,]\d*)?([eE]\+?\d\d?)?", number):
        raise InsulensError(f"{axis} {text!r} is not a number: write it as 361250.25")
    return float(number.replace(",", "."))


def _parse_degrees(text: str, axis: str, hemispheres: str) -> float:
    """Parse `-8.5`, `8,5`, `8.5° W` or `8°30'00"W`. `hemispheres` is "NS" or "EW"."""
    if not text:
        raise InsulensError(f"no {axis}: add one, or remove the row")
    angle = text.upper().translate(_ASCII_PUNCTUATION).lstrip("'")
    match = _ANGLE_PATTERN.fullmatch(angle.replace(",", "."))
    if not match and _GROUPED_NUMBER_PATTERN.fullmatch(angle):
        raise InsulensError(f"{axis} {text} is not in degrees: {_CRS_HINT}")
    if not match or any(float(part or 0) >= 60 for part in match.group(4, 5)):
        raise InsulensError(f"{axis} {text!r} is not a number: use degrees, such as 55.872728")
    hemisphere = match[1] or match[6]
    if hemisphere and hemisphere not in hemispheres:
        raise InsulensError(
            f"{axis} is {text}, so latitude and longitude appear to be swapped: swap them"
        )
    magnitude = sum(float(part or 0) / 60**index for index, part in enumerate(match.group(3, 4, 5)))
    return -magnitude if match[2] == "-" or hemisphere == hemispheres[1] else magnitude
