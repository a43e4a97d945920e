"""The findings of a previous flight. They are stored with the run that is compared with them."""

import msgspec

from insulens.core.records import Position

type Point3 = tuple[float, float, float]
"""East, north and up, in meters from a site's origin at the take-off altitude."""


class BaselineFinding(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A defect that was neither rejected nor repaired at the end of the previous flight."""

    id: str
    site: str | None
    label: str
    first_seen: str | None
    """An ISO 8601 date."""
    crop: str | None
    """A file name in the crops directory."""
    location: str = ""
    point: Point3 | None = None
    string_index: int | None = None
    """An index into the `string_centers` of its site."""
    disc: int | None = None
    region_ids: tuple[str, ...] = ()
    """The hashes of its image regions, which identify it if both flights contain a photo."""


class BaselineSite(msgspec.Struct, frozen=True):
    """The located insulator strings of a site, with which the two flights are aligned."""

    name: str
    origin: Position
    string_centers: list[Point3]


class Baseline(msgspec.Struct, frozen=True, kw_only=True):
    """The part of a previous inspection that a comparison requires."""

    captured: str | None
    """The capture time of its last photo, in ISO 8601."""
    sites: list[BaselineSite]
    findings: list[BaselineFinding]
